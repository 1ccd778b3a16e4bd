# Theory, the luminosity uncertainty, and the nuisance parameters' names. periods.yaml defines the eras and their groups.
cms:
  theory: true
  # CMS's common names. A name is also the correlation: equal names are one parameter.
  nuisances:
    pileup: CMS_pileup
    prefiring: CMS_l1_prefiring_${year}
    jes: CMS_scale_j_{era}
    jes_*: CMS_scale_j_*
    jer: CMS_res_j_{era}
    unclustered: CMS_scale_met_unclustered_energy_{era}
    pileup_jet_id: CMS_eff_j_PUJetID_eff_${year}
    btag_hf: CMS_btag_fullShape_hf
    btag_lf: CMS_btag_fullShape_lf
    btag_cferr1: CMS_btag_fullShape_cferr1
    btag_cferr2: CMS_btag_fullShape_cferr2
    btag_hfstats1: CMS_btag_fullShape_hfstats1_{era}
    btag_hfstats2: CMS_btag_fullShape_hfstats2_{era}
    btag_lfstats1: CMS_btag_fullShape_lfstats1_{era}
    btag_lfstats2: CMS_btag_fullShape_lfstats2_{era}
    btag_heavy: CMS_btag_fixedWP_comb_bc_{era}
    btag_heavy_correlated: CMS_btag_fixedWP_comb_bc_correlated
    btag_heavy_uncorrelated: CMS_btag_fixedWP_comb_bc_uncorrelated_{era}
    btag_light: CMS_btag_fixedWP_incl_light_{era}
    btag_light_correlated: CMS_btag_fixedWP_incl_light_correlated
    btag_light_uncorrelated: CMS_btag_fixedWP_incl_light_uncorrelated_{era}
    electron_reco: CMS_eff_e_reco_${energy_label}
    electron_id: CMS_eff_e_id_${energy_label}
    electron_scale: CMS_scale_e_${energy_label}
    electron_smearing: CMS_res_e_${energy_label}
    muon_reco: CMS_eff_m_reco_${energy_label}
    muon_id: CMS_eff_m_id_${energy_label}
    muon_iso: CMS_eff_m_iso_${energy_label}
    muon_scale: CMS_scale_m_{era}
    muon_resolution: CMS_res_m_{era}
    photon_id: CMS_eff_g_id_${energy_label}
    photon_electron_veto: CMS_eff_g_CSEV_${energy_label}
    photon_scale: CMS_scale_g_{era}
    photon_smearing: CMS_res_g_{era}
    diphoton_trigger: CMS_eff_g_trigger_{era}
    muR: QCDscale_ren_{process}
    muF: QCDscale_fac_{process}
    isr: ps_isr_{process}
    fsr: ps_fsr_{process}
    alphas: pdf_alphas
    top_pt: top_pt_reweighting

run2:
  variables: {energy_label: 13TeV}
  # The ratio of the NNLO spectrum to that of POWHEG and Pythia 8.
  top_pt: 0.103 * exp(-0.0118 * pt) - 0.000134 * pt + 0.973

2016:
  luminosity_uncertainties: {lumi_13TeV_2016: 0.010, lumi_13TeV_correlated: 0.006}

2017:
  luminosity_uncertainties: {lumi_13TeV_2017: 0.020, lumi_13TeV_1718: 0.006, lumi_13TeV_correlated: 0.009}

2018:
  luminosity_uncertainties: {lumi_13TeV_2018: 0.015, lumi_13TeV_1718: 0.002, lumi_13TeV_correlated: 0.020}

run3:
  variables: {energy_label: 13p6TeV}
  # The second factor extrapolates from 13 to 13.6 TeV.
  top_pt: (0.103 * exp(-0.0118 * pt) - 0.000134 * pt + 0.973) * (0.991 + 0.000075 * pt)

2022: &luminosity_2022
  luminosity_uncertainties: {lumi_13p6TeV_222324: 0.0138}

2022EE: *luminosity_2022

2023: &luminosity_2023
  luminosity_uncertainties: {lumi_13p6TeV_222324: 0.0017, lumi_13p6TeV_2324: 0.0127}

2023BPix: *luminosity_2023

2024:
  luminosity_uncertainties: {lumi_13p6TeV_222324: 0.0020, lumi_13p6TeV_2324: 0.0068, lumi_13p6TeV_2024: 0.0144}
