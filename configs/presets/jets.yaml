# Jets, the MET and b tagging. periods.yaml defines the eras and their groups.
samples:
  taggers:
    DeepJet: {branch: Jet_btagDeepFlavB, threshold: 0.5, diphoton_threshold: 0.7, working_points: [0.5, 0.7, 0.8]}

example:
  taggers:
    DeepJet: {branch: Jet_btagDeepFlavB, threshold: 0.5, diphoton_threshold: 0.7, working_points: [0.5, 0.7, 0.8], prefix: tagger}
  b_tagging: {file: corrections.json, shape_sources: [hf, lf]}
  jet_energy: {file: corrections.json, uncertainty: jet_energy_uncertainty}

# `jec` and `jer` start the names of the energy corrections, and `veto_map` that of the map. The version is read from the
# file. Older files have a correction of data for each run period, and newer ones have one that takes the run number.
cms:
  b_tagging: {file: btagging.json.gz}
  jet_energy:
    file: jet_jerc.json.gz
    simulation: ${jec}_V*_MC_L1L2L3Res_${jet_type}
    data_by_run: ${jec}_V*_DATA_L1L2L3Res_${jet_type}
    uncertainty: ${jec}_V*_MC_Total_${jet_type}
    resolution: ${jer}_JRV*_MC_PtResolution_${jet_type}
    resolution_factor: ${jer}_JRV*_MC_ScaleFactor_${jet_type}
    rebuild_met: true
  jet_veto: {file: jetvetomaps.json.gz, name: "${veto_map}_V*", fixed: {type: jetvetomap}}
  unclustered: true

run2:
  variables: {jet_type: AK4PFchs}
  taggers:
    DeepJet: &deep_jet {branch: Jet_btagDeepFlavB, prefix: deepJet}
    DeepCSV: {branch: Jet_btagDeepB, prefix: deepCSV}
  b_tagging: {light: incl}
  jet_energy: {regrouped: "${year}"}
  jet_veto_jets: tight_without_muons
  jet_veto_drops: jets
  pileup_jet_id: {file: jmar.json.gz}
  met_xy: {file: met.json.gz}

2016:
  variables: {veto_map: Summer19UL16}
  pileup_jet_id: {reversed_bits: true}

2016preVFP:
  variables: {jec: Summer19UL16APV, jer: Summer20UL16APV}
  taggers:
    DeepJet: {threshold: 0.2598, working_points: [0.0508, 0.2598, 0.6502]}
    DeepCSV: {threshold: 0.6001, working_points: [0.2027, 0.6001, 0.8819]}
  jet_energy:
    data:
      B: ${jec}_RunBCD_V*_DATA_L1L2L3Res_${jet_type}|${jec}_V*_DATA_L1L2L3Res_${jet_type}
      C: ${jec}_RunBCD_V*_DATA_L1L2L3Res_${jet_type}|${jec}_V*_DATA_L1L2L3Res_${jet_type}
      D: ${jec}_RunBCD_V*_DATA_L1L2L3Res_${jet_type}|${jec}_V*_DATA_L1L2L3Res_${jet_type}
      E: ${jec}_RunEF_V*_DATA_L1L2L3Res_${jet_type}|${jec}_V*_DATA_L1L2L3Res_${jet_type}
      F: ${jec}_RunEF_V*_DATA_L1L2L3Res_${jet_type}|${jec}_V*_DATA_L1L2L3Res_${jet_type}

2016postVFP:
  variables: {jec: Summer19UL16, jer: Summer20UL16}
  taggers:
    DeepJet: {threshold: 0.2489, working_points: [0.048, 0.2489, 0.6377]}
    DeepCSV: {threshold: 0.5847, working_points: [0.1918, 0.5847, 0.8767]}
  jet_energy:
    data_by_run: ${jec}_RunFGH_V*_DATA_L1L2L3Res_${jet_type}|${jec}_V*_DATA_L1L2L3Res_${jet_type}

2017:
  variables: {jec: Summer19UL17, jer: Summer19UL17, veto_map: Summer19UL17}
  taggers:
    DeepJet: {threshold: 0.304, working_points: [0.0532, 0.304, 0.7476]}
    DeepCSV: {threshold: 0.4506, working_points: [0.1355, 0.4506, 0.7738]}
  jet_energy:
    data:
      B: ${jec}_RunB_V*_DATA_L1L2L3Res_${jet_type}|${jec}_V*_DATA_L1L2L3Res_${jet_type}
      C: ${jec}_RunC_V*_DATA_L1L2L3Res_${jet_type}|${jec}_V*_DATA_L1L2L3Res_${jet_type}
      D: ${jec}_RunD_V*_DATA_L1L2L3Res_${jet_type}|${jec}_V*_DATA_L1L2L3Res_${jet_type}
      E: ${jec}_RunE_V*_DATA_L1L2L3Res_${jet_type}|${jec}_V*_DATA_L1L2L3Res_${jet_type}
      F: ${jec}_RunF_V*_DATA_L1L2L3Res_${jet_type}|${jec}_V*_DATA_L1L2L3Res_${jet_type}

2018:
  variables: {jec: Summer19UL18, jer: Summer19UL18, veto_map: Summer19UL18}
  taggers:
    DeepJet: {threshold: 0.2783, working_points: [0.049, 0.2783, 0.71]}
    DeepCSV: {threshold: 0.4168, working_points: [0.1208, 0.4168, 0.7665]}
  jet_energy:
    data:
      A: ${jec}_RunA_V*_DATA_L1L2L3Res_${jet_type}|${jec}_V*_DATA_L1L2L3Res_${jet_type}
      B: ${jec}_RunB_V*_DATA_L1L2L3Res_${jet_type}|${jec}_V*_DATA_L1L2L3Res_${jet_type}
      C: ${jec}_RunC_V*_DATA_L1L2L3Res_${jet_type}|${jec}_V*_DATA_L1L2L3Res_${jet_type}
      D: ${jec}_RunD_V*_DATA_L1L2L3Res_${jet_type}|${jec}_V*_DATA_L1L2L3Res_${jet_type}

run3:
  variables: {jet_type: AK4PFPuppi}
  met: PuppiMET
  taggers:
    DeepJet: *deep_jet
    ParticleNet: {branch: Jet_btagPNetB, prefix: particleNet}
    RobustParT: {branch: Jet_btagRobustParTAK4B, prefix: robustParticleTransformer}
  jet_energy: {regrouped: "${era}"}
  jet_veto_jets: tight_lepton_veto
  jet_id: {file: jetid.json.gz, name: AK4PUPPI_Tight, by_id: {tight_lepton_veto: {name: AK4PUPPI_TightLeptonVeto}}}
  met_xy: {file: "met_xyCorrections_${year}_${era}.json.gz", epoch: "${era}", enabled: false}

2022:
  variables: {jec: Summer22_22Sep2023, jer: Summer22_22Sep2023, veto_map: Summer22_23Sep2023_RunCD}
  taggers:
    DeepJet: {threshold: 0.3086, working_points: [0.0583, 0.3086, 0.7183], named_points: {extra_tight: 0.8111, extra_extra_tight: 0.9512}}
    ParticleNet: {threshold: 0.245, working_points: [0.047, 0.245, 0.6734], named_points: {extra_tight: 0.7862, extra_extra_tight: 0.961}}
    RobustParT: {threshold: 0.4319, working_points: [0.0849, 0.4319, 0.8482], named_points: {extra_tight: 0.9151, extra_extra_tight: 0.9874}}
  jet_energy:
    data:
      C: ${jec}_RunCD_V*_DATA_L1L2L3Res_${jet_type}|${jec}_V*_DATA_L1L2L3Res_${jet_type}
      D: ${jec}_RunCD_V*_DATA_L1L2L3Res_${jet_type}|${jec}_V*_DATA_L1L2L3Res_${jet_type}

2022EE:
  variables: {jec: Summer22EE_22Sep2023, jer: Summer22EE_22Sep2023, veto_map: Summer22EE_23Sep2023_RunEFG}
  taggers:
    DeepJet: {threshold: 0.3196, working_points: [0.0614, 0.3196, 0.73], named_points: {extra_tight: 0.8184, extra_extra_tight: 0.9542}}
    ParticleNet: {threshold: 0.2605, working_points: [0.0499, 0.2605, 0.6915], named_points: {extra_tight: 0.8033, extra_extra_tight: 0.9664}}
    RobustParT: {threshold: 0.451, working_points: [0.0897, 0.451, 0.8604], named_points: {extra_tight: 0.9234, extra_extra_tight: 0.9893}}
  jet_energy:
    data:
      E: ${jec}_RunE_V*_DATA_L1L2L3Res_${jet_type}|${jec}_V*_DATA_L1L2L3Res_${jet_type}
      F: ${jec}_RunF_V*_DATA_L1L2L3Res_${jet_type}|${jec}_V*_DATA_L1L2L3Res_${jet_type}
      G: ${jec}_RunG_V*_DATA_L1L2L3Res_${jet_type}|${jec}_V*_DATA_L1L2L3Res_${jet_type}
  ecal_filter_runs: [362433, 367144]

2023:
  variables: {jec: Summer23Prompt23, jer: Summer23Prompt23_RunCv1234, veto_map: Summer23Prompt23_RunC}
  taggers:
    DeepJet: {threshold: 0.2431, working_points: [0.0479, 0.2431, 0.6553], named_points: {extra_tight: 0.7667, extra_extra_tight: 0.9459}}
    ParticleNet: {threshold: 0.1917, working_points: [0.0358, 0.1917, 0.6172], named_points: {extra_tight: 0.7515, extra_extra_tight: 0.9659}}
    RobustParT: {threshold: 0.3487, working_points: [0.0681, 0.3487, 0.7969], named_points: {extra_tight: 0.8882, extra_extra_tight: 0.9883}}
  jet_energy:
    data:
      Cv1: ${jec}_RunCv123_V*_DATA_L1L2L3Res_${jet_type}|${jec}_V*_DATA_L1L2L3Res_${jet_type}
      Cv2: ${jec}_RunCv123_V*_DATA_L1L2L3Res_${jet_type}|${jec}_V*_DATA_L1L2L3Res_${jet_type}
      Cv3: ${jec}_RunCv123_V*_DATA_L1L2L3Res_${jet_type}|${jec}_V*_DATA_L1L2L3Res_${jet_type}
      Cv123: ${jec}_RunCv123_V*_DATA_L1L2L3Res_${jet_type}|${jec}_V*_DATA_L1L2L3Res_${jet_type}
      Cv4: ${jec}_RunCv4_V*_DATA_L1L2L3Res_${jet_type}|${jec}_V*_DATA_L1L2L3Res_${jet_type}

2023BPix:
  variables: {jec: Summer23BPixPrompt23, jer: Summer23BPixPrompt23_RunD, veto_map: Summer23BPixPrompt23_RunD}
  taggers:
    DeepJet: {threshold: 0.2435, working_points: [0.048, 0.2435, 0.6563], named_points: {extra_tight: 0.7671, extra_extra_tight: 0.9483}}
    ParticleNet: {threshold: 0.1919, working_points: [0.0359, 0.1919, 0.6133], named_points: {extra_tight: 0.7544, extra_extra_tight: 0.9688}}
    RobustParT: {threshold: 0.3494, working_points: [0.0683, 0.3494, 0.7994], named_points: {extra_tight: 0.8877, extra_extra_tight: 0.9883}}
  jet_energy:
    data_by_run: ${jec}_RunD_V*_DATA_L1L2L3Res_${jet_type}|${jec}_V*_DATA_L1L2L3Res_${jet_type}
  jet_veto_regions: {jetvetomap_bpix: veto}

# The preliminary campaign Winter24 has no resolution of its own, and its file holds that of 2023BPix.
2024:
  variables: {jec: "*24Prompt24", veto_map: "*24Prompt*24*BCDEFGHI"}
  tagger: UParT
  taggers:
    DeepJet: null
    ParticleNet: null
    RobustParT: null
    UParT: {branch: Jet_btagUParTAK4B, prefix: UParTAK4, threshold: 0.1272, working_points: [0.0246, 0.1272, 0.4648], named_points: {extra_tight: 0.6298, extra_extra_tight: 0.9739}}
  b_tagging: {has_shape: false}
  jet_energy:
    resolution: Summer24Prompt24_JRV*_MC_PtResolution_${jet_type}|Summer23BPixPrompt23_RunD_JRV*_MC_PtResolution_${jet_type}
    resolution_factor: Summer24Prompt24_JRV*_MC_ScaleFactor_${jet_type}|Summer23BPixPrompt23_RunD_JRV*_MC_ScaleFactor_${jet_type}
  met_xy: null
