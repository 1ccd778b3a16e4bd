# Electrons, muons and their triggers. periods.yaml defines the eras and their groups.
example:
  electron_id: [{file: corrections.json, name: electron, keys: [nominal, up, down]}]
  muon_id: [{file: corrections.json, name: muon, keys: [nominal, up, down]}]

cms:
  selection:
    dilepton:
      # The electron ID includes isolation, and the tight muon ID includes impact parameters.
      electron:
        <<: &electron_cuts
          eta: 2.4
          gap: [1.4442, 1.566]
          supercluster: true
          isolation: null
          dxy: [0.05, 0.1]
          dz: [0.1, 0.2]
        pt: 15
      muon:
        <<: &muon_cuts {eta: 2.4, isolation: null, pf_isolation: tight}
        pt: 15
      trigger_plateau: true
      low_mass_veto: 20
      z_veto: [76, 106]
    diphoton: {electron: *electron_cuts, muon: *muon_cuts}
  electron_id:
    - <<: &electron {file: electron.json.gz, name: "${electron_prefix}-ID-SF", keys: [sf, sfup, sfdown]}
      fixed: {year: "${electron_year}", WorkingPoint: Tight}
      by_id:
        veto: {fixed: {WorkingPoint: Veto}}
        loose: {fixed: {WorkingPoint: Loose}}
        medium: {fixed: {WorkingPoint: Medium}}
        wp90: {fixed: {WorkingPoint: wp90iso}}
        wp80: {fixed: {WorkingPoint: wp80iso}}
  muon_id:
    - <<: &muon {file: muon_Z.json.gz, keys: [nominal, systup, systdown]}
      name: NUM_TightID_DEN_TrackerMuons
      by_id: {loose: {name: NUM_LooseID_DEN_TrackerMuons}, medium: {name: NUM_MediumID_DEN_TrackerMuons}}
  muon_trigger: {<<: *muon, name: NUM_IsoMu24_DEN_CutBasedIdTight_and_PFIsoTight, by_id: {tight: {}}}
  trigger_plateaus: {muon: 26}
  dilepton_plateaus: [25, 15]
  trigger_paths:
    &ee HLT_Ele23_Ele12_CaloIdL_TrackIdL_IsoVL: {pair: ee}
    &mu23_e12 HLT_Mu23_TrkIsoVVL_Ele12_CaloIdL_TrackIdL_IsoVL: {pair: emu}
    &mu23_e12_dz HLT_Mu23_TrkIsoVVL_Ele12_CaloIdL_TrackIdL_IsoVL_DZ: {pair: emu}
    &mu12_e23_dz HLT_Mu12_TrkIsoVVL_Ele23_CaloIdL_TrackIdL_IsoVL_DZ: {pair: emu}
    &mu8_e23_dz HLT_Mu8_TrkIsoVVL_Ele23_CaloIdL_TrackIdL_IsoVL_DZ: {pair: emu}
    &mumu_mass HLT_Mu17_TrkIsoVVL_Mu8_TrkIsoVVL_DZ_Mass3p8: {pair: mumu}

run2:
  variables: {electron_prefix: UL-Electron}
  electron_reco:
    - {<<: *electron, fixed: {year: "${electron_year}", WorkingPoint: RecoAbove20}, pt: [20, 100000]}
    - &reco_below_20 {<<: *electron, fixed: {year: "${electron_year}", WorkingPoint: RecoBelow20}, pt: [0, 20]}
  muon_reco: [{<<: *muon, name: NUM_TrackerMuons_DEN_genTracks}]
  muon_iso:
    - <<: *muon
      name: NUM_TightRelIso_DEN_TightIDandIPCut
      by_id:
        medium: {name: NUM_TightRelIso_DEN_MediumID}
        tight_loose_iso: {name: NUM_LooseRelIso_DEN_TightIDandIPCut}
        medium_loose_iso: {name: NUM_LooseRelIso_DEN_MediumID}
        loose_loose_iso: {name: NUM_LooseRelIso_DEN_LooseID}

2016:
  streams:
    SingleMuon: {lepton: muon, triggers: [HLT_IsoMu24, HLT_IsoTkMu24]}
    SingleElectron: {lepton: electron, triggers: [HLT_Ele27_WPTight_Gsf], aliases: [SingleEle]}
    DoubleMuon:
      triggers:
        - &mumu HLT_Mu17_TrkIsoVVL_Mu8_TrkIsoVVL
        - &mu_tracker HLT_Mu17_TrkIsoVVL_TkMu8_TrkIsoVVL
        - &mumu_dz HLT_Mu17_TrkIsoVVL_Mu8_TrkIsoVVL_DZ
        - &mu_tracker_dz HLT_Mu17_TrkIsoVVL_TkMu8_TrkIsoVVL_DZ
    DoubleEG: {triggers: [&ee_dz HLT_Ele23_Ele12_CaloIdL_TrackIdL_IsoVL_DZ], aliases: [DoubleEle]}
    MuonEG:
      triggers: [*mu23_e12, &mu8_e23 HLT_Mu8_TrkIsoVVL_Ele23_CaloIdL_TrackIdL_IsoVL, *mu23_e12_dz, *mu12_e23_dz]
  trigger_paths:
    *ee_dz : {pair: ee}
    *mu23_e12 : &early_emu {pair: emu, runs: [271036, 278272]}
    *mu8_e23 : *early_emu
    *mu23_e12_dz : &late_emu {pair: emu, runs: [278273, 284044]}
    *mu12_e23_dz : *late_emu
    *mumu : &before_period_h {pair: mumu, runs: [271036, 281612]}
    *mu_tracker : *before_period_h
    *mumu_dz : &period_h {pair: mumu, runs: [281613, 284044]}
    *mu_tracker_dz : *period_h
  muon_trigger: {name: NUM_IsoMu24_or_IsoTkMu24_DEN_CutBasedIdTight_and_PFIsoTight}
  trigger_plateaus: {electron: 30}

2016preVFP:
  variables: {electron_year: 2016preVFP}
  streams: {DoubleMuon: {triggers: [*mumu, *mu_tracker]}}
  trigger_periods: {273158: 17.866, 278273: 1.655}
  muon_momentum: {file: RoccoR2016aUL.txt}

2016postVFP:
  variables: {electron_year: 2016postVFP}
  streams: {MuonEG: {triggers: [*mu23_e12_dz, *mu12_e23_dz]}}
  trigger_periods: {278769: 8.072, 281613: 8.740}
  muon_momentum: {file: RoccoR2016bUL.txt}

2017:
  variables: {electron_year: "2017"}
  streams:
    SingleMuon: {lepton: muon, triggers: [HLT_IsoMu27]}
    SingleElectron: {lepton: electron, triggers: [HLT_Ele35_WPTight_Gsf], aliases: [SingleEle]}
    DoubleMuon: {triggers: [*mumu_dz, *mumu_mass]}
    DoubleEG: {triggers: [*ee], aliases: [DoubleEle]}
    MuonEG: {triggers: [*mu23_e12_dz, *mu23_e12, *mu12_e23_dz]}
  trigger_paths:
    *mumu_dz : {pair: mumu, runs: [294927, 299329]}
    *mumu_mass : &after_period_b {runs: [299330, 306462]}
    *mu23_e12 : *after_period_b
  trigger_periods: {297020: 4.803, 299337: 36.676}
  muon_trigger: {name: NUM_IsoMu27_DEN_CutBasedIdTight_and_PFIsoTight}
  trigger_plateaus: {electron: 38, muon: 29}
  muon_momentum: {file: RoccoR2017UL.txt}

2018:
  variables: {electron_year: "2018"}
  selection:
    # The failed modules HEM15 and HEM16, in which jets pass as electrons.
    dilepton: &hem {electron: {veto_region: [[-3.0, -1.3], [-1.57, -0.87]]}}
    diphoton: *hem
  streams:
    SingleMuon: {lepton: muon, triggers: [HLT_IsoMu24]}
    EGamma: {lepton: electron, triggers: [HLT_Ele32_WPTight_Gsf, *ee], aliases: [SingleEle, SingleElectron]}
    DoubleMuon: {triggers: [*mumu_mass]}
    MuonEG: {triggers: [*mu23_e12, *mu12_e23_dz]}
  trigger_plateaus: {electron: 35}
  muon_momentum: {file: RoccoR2018UL.txt}

run3:
  variables: {electron_prefix: Electron}
  electron_reco:
    - {<<: *electron, fixed: {year: "${electron_year}", WorkingPoint: RecoAbove75}, pt: [75, 100000]}
    - {<<: *electron, fixed: {year: "${electron_year}", WorkingPoint: Reco20to75}, pt: [20, 75]}
    - *reco_below_20
  electron_trigger:
    file: electronHlt.json.gz
    name: Electron-HLT-SF
    keys: [sf, sfup, sfdown]
    fixed: {year: "${electron_year}", Path: HLT_SF_Ele30_TightID}
    by_id:
      loose: {fixed: {Path: HLT_SF_Ele30_LooseID}}
      medium: {fixed: {Path: HLT_SF_Ele30_MediumID}}
      wp90: {fixed: {Path: HLT_SF_Ele30_MVAiso90ID}}
      wp80: {fixed: {Path: HLT_SF_Ele30_MVAiso80ID}}
  electron_energy:
    file: electronSS_EtDependent.json.gz
    scale: Scale|EGMScale_Compound_Ele_*
    smearing: SmearAndSyst|EGMSmearAndSyst_ElePTsplit_*
  muon_iso:
    - <<: *muon
      name: NUM_TightPFIso_DEN_TightID
      by_id:
        medium: {name: NUM_TightPFIso_DEN_MediumID}
        tight_loose_iso: {name: NUM_LoosePFIso_DEN_TightID}
        medium_loose_iso: {name: NUM_LoosePFIso_DEN_MediumID}
        loose_loose_iso: {name: NUM_LoosePFIso_DEN_LooseID}
  muon_trigger: {by_id: {medium: {name: NUM_IsoMu24_DEN_CutBasedIdMedium_and_PFIsoMedium}}}
  muon_momentum: {file: muon_scalesmearing.json.gz}
  trigger_plateaus: {electron: 32}

2022:
  variables: {electron_year: 2022Re-recoBCD}
  streams:
    # The first runs of period C have SingleMuon and DoubleMuon, and the later runs have Muon.
    Muon: {lepton: muon, triggers: [HLT_IsoMu24, *mumu_mass], supersedes: [SingleMuon, DoubleMuon]}
    SingleMuon: {lepton: muon, triggers: [HLT_IsoMu24]}
    DoubleMuon: {triggers: [*mumu_mass]}
    EGamma: &egamma {lepton: electron, triggers: [HLT_Ele30_WPTight_Gsf, *ee], aliases: [SingleEle, EGamma0, EGamma1]}
    MuonEG: &muon_eg {triggers: [*mu23_e12, *mu12_e23_dz, *mu8_e23_dz]}

2022EE:
  variables: {electron_year: 2022Re-recoE+PromptFG}
  streams: &run3_streams
    Muon: {lepton: muon, triggers: [HLT_IsoMu24, *mumu_mass], aliases: [SingleMuon, Muon0, Muon1]}
    EGamma: *egamma
    MuonEG: *muon_eg

2023:
  variables: {electron_year: 2023PromptC}
  streams: *run3_streams

2023BPix:
  variables: {electron_year: 2023PromptD}
  streams: *run3_streams

2024:
  muon_momentum: {required: true}
  variables: {electron_year: 2024Prompt}
  streams: *run3_streams
