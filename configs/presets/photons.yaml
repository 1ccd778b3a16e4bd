# Photons. periods.yaml defines the eras and their groups.
example:
  photon_id: [{file: corrections.json, name: photon, keys: [nominal, up, down]}]
  photon_energy: {uncertainty: 0.002}

cms:
  selection:
    diphoton:
      # The tight ID includes isolation, and its scale factor is measured without a further cut on it.
      photon: {pt: 25, eta: 2.5, gap: [1.4442, 1.566], supercluster: true, isolation: null}
      leading_photon_pt: 35
      diphoton_mass: 100
      photon_lepton_separation: 0.2
      jet: {eta: 4.7}
      b_eta: 2.5
      forward_tags: false
  photon_id:
    - file: photon.json.gz
      name: ${photon_prefix}-ID-SF
      keys: [sf, sfup, sfdown]
      fixed: {year: "${photon_year}", WorkingPoint: Tight}
      by_id:
        loose: &loose {fixed: {WorkingPoint: Loose}}
        medium: &medium {fixed: {WorkingPoint: Medium}}
        wp90: {fixed: {WorkingPoint: wp90}}
        wp80: {fixed: {WorkingPoint: wp80}}

run2:
  variables: {photon_prefix: UL-Photon}
  photon_electron_veto:
    - &barrel
      file: photon.json.gz
      name: UL-Photon-CSEV-SF
      keys: [sf, sfup, sfdown]
      fixed: {year: "${photon_year}", WorkingPoint: Tight, CSEVBin: EBInc}
      abs_eta: [0, 1.5]
      by_id: {loose: *loose, medium: *medium, wp90: &mva {fixed: {WorkingPoint: MVA}}, wp80: *mva}
    - <<: *barrel
      fixed: {year: "${photon_year}", WorkingPoint: Tight, CSEVBin: EEInc}
      abs_eta: [1.5, 100]
  # NanoAOD's energies are corrected, but its `dEscaleUp` and `dEscaleDown` are 0 in simulation.
  photon_energy: {uncertainty: 0.005, stored_smearing: true}

2016:
  selection: {diphoton: {b_eta: 2.4}}
  diphoton_streams:
    DoubleEG: {triggers: [HLT_Diphoton30_18_R9Id_OR_IsoCaloId_AND_HE_R9Id_Mass90]}

2016preVFP:
  variables: {photon_year: 2016preVFP}

2016postVFP:
  variables: {photon_year: 2016postVFP}

2017:
  variables: {photon_year: "2017"}
  diphoton_streams:
    DoubleEG:
      triggers: &triggers
        - HLT_Diphoton30_22_R9Id_OR_IsoCaloId_AND_HE_R9Id_Mass90
        - HLT_Diphoton30_22_R9Id_OR_IsoCaloId_AND_HE_R9Id_Mass95

2018:
  variables: {photon_year: "2018"}
  selection: {diphoton: {photon: {veto_region: [[-3.0, -1.3], [-1.57, -0.87]]}}}
  diphoton_streams:
    EGamma: {triggers: *triggers, aliases: [DoubleEG, SingleEle, SingleElectron]}

run3:
  variables: {photon_prefix: Photon}
  diphoton_streams:
    EGamma: {triggers: *triggers, aliases: [EGamma0, EGamma1, DoubleEG, SingleEle]}
  photon_electron_veto:
    - file: photon.json.gz
      name: Photon-CSEV-SF
      keys: [sf, sfup, sfdown]
      fixed: {year: "${photon_year}", WorkingPoint: Tight}
      by_id: {loose: *loose, medium: *medium, wp90: {fixed: {WorkingPoint: MVA90}}, wp80: {fixed: {WorkingPoint: MVA80}}}
  photon_energy:
    file: photonSS_EtDependent.json.gz
    scale: Scale|EGMScale_Compound_Pho_*
    smearing: SmearAndSyst|EGMSmearAndSyst_PhoPTsplit_*|EGMSmearAndSyst_PhoPT_*

2022:
  variables: {photon_year: 2022Re-recoBCD}

2022EE:
  variables: {photon_year: 2022Re-recoE+PromptFG}

2023:
  variables: {photon_year: 2023PromptC}

2023BPix:
  variables: {photon_year: 2023PromptD}

2024:
  variables: {photon_year: 2024Prompt}
