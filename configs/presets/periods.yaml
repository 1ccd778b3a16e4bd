# The eras, with their data-taking conditions and directories. A dataset's `year` picks one.
#
# The files of this directory are merged by era. An era then takes the keys of the entry that it `inherits`: mappings
# merge key by key, a list replaces, and null removes. `${name}` in a key or a value is one of the era's `variables`.
# An entry with `group: true` only holds what its eras share. docs/eras.md gives the source of each value.
samples: {}

example:
  inherits: samples
  directory: bundled

cms:
  group: true
  versions: {JER-Smearing: 2025-11-03}
  pileup: {file: puWeights.json.gz, keys: [nominal, up, down]}

run2:
  group: true
  inherits: cms
  energy: 13
  versions: {BTV: 2025-08-19, EGM: 2024-07-02, JME: 2026-06-10, LUM: 2021-09-10, MUO: 2024-07-02}
  met_filters:
    - Flag_goodVertices
    - Flag_globalSuperTightHalo2016Filter
    - Flag_HBHENoiseFilter
    - Flag_HBHENoiseIsoFilter
    - Flag_EcalDeadCellTriggerPrimitiveFilter
    - Flag_BadPFMuonFilter
    - Flag_BadPFMuonDzFilter
    - Flag_eeBadScFilter
    - Flag_ecalBadCalibFilter
  prefiring: true

2016:
  group: true
  inherits: run2
  variables: {year: 2016}
  met_filters:
    - Flag_goodVertices
    - Flag_globalSuperTightHalo2016Filter
    - Flag_HBHENoiseFilter
    - Flag_HBHENoiseIsoFilter
    - Flag_EcalDeadCellTriggerPrimitiveFilter
    - Flag_BadPFMuonFilter
    - Flag_BadPFMuonDzFilter
    - Flag_eeBadScFilter
  pileup: {name: Collisions16_UltraLegacy_goldenJSON}

2016preVFP:
  inherits: 2016
  aliases: [2016_PreVFP, 2016APV, UL16APV, UL2016APV, UL2016preVFP, 2016preVFP_UL, 2016HIPM]
  luminosity: 19.5
  runs: [[271036, 278768], [278770, 278770], [278806, 278807]]
  directory: 2016preVFP_UL
  campaign: Run2-2016preVFP-UL-NanoAODv9

2016postVFP:
  inherits: 2016
  aliases: [2016_PostVFP, 2016nonAPV, UL2016postVFP, 2016postVFP_UL]
  luminosity: 16.8
  runs: [[278769, 278769], [278771, 278805], [278808, 284044]]
  directory: 2016postVFP_UL
  campaign: Run2-2016postVFP-UL-NanoAODv9

2017:
  inherits: run2
  variables: {year: 2017}
  aliases: [UL2017, UL17, 2017_UL]
  luminosity: 41.48
  runs: [[294927, 306462]]
  directory: 2017_UL
  campaign: Run2-2017-UL-NanoAODv9
  pileup: {name: Collisions17_UltraLegacy_goldenJSON}

2018:
  inherits: run2
  variables: {year: 2018}
  aliases: [UL2018, UL18, 2018_UL]
  luminosity: 59.83
  runs: [[314472, 325175]]
  directory: 2018_UL
  campaign: Run2-2018-UL-NanoAODv9
  pileup: {name: Collisions18_UltraLegacy_goldenJSON}

run3:
  group: true
  inherits: cms
  energy: 13.6
  versions: {BTV: 2025-08-20, EGM: 2025-12-15, JME: 2026-06-05, LUM: 2024-01-31, MUO: 2026-06-18}
  met_filters:
    - Flag_goodVertices
    - Flag_globalSuperTightHalo2016Filter
    - Flag_EcalDeadCellTriggerPrimitiveFilter
    - Flag_BadPFMuonFilter
    - Flag_BadPFMuonDzFilter
    - Flag_hfNoisyHitsFilter
    - Flag_eeBadScFilter
    - Flag_ecalBadCalibFilter

2022:
  inherits: run3
  variables: {year: 2022}
  aliases: [2022_preEE, 2022preEE, 2022_Summer22, Summer22]
  luminosity: 7.98
  runs: [[355100, 357900]]
  directory: 2022_Summer22
  campaign: Run3-22CDSep23-Summer22-NanoAODv12
  pileup: {name: Collisions2022_*_eraBCD_GoldenJson}

2022EE:
  inherits: run3
  variables: {year: 2022}
  aliases: [2022_postEE, 2022postEE, 2022_Summer22EE, Summer22EE]
  luminosity: 26.67
  runs: [[359022, 362760]]
  directory: 2022_Summer22EE
  campaign: Run3-22EFGSep23-Summer22EE-NanoAODv12
  pileup: {name: Collisions2022_*_eraEFG_GoldenJson}

2023:
  inherits: run3
  variables: {year: 2023}
  aliases: [2023_preBPix, 2023preBPix, 2023_Summer23, Summer23]
  luminosity: 18.06
  runs: [[366403, 369802]]
  directory: 2023_Summer23
  campaign: Run3-23CSep23-Summer23-NanoAODv12
  versions: {JME: 2026-07-15}
  pileup: {name: Collisions2023_*_eraBC_GoldenJson}

2023BPix:
  inherits: run3
  variables: {year: 2023}
  aliases: [2023_postBPix, 2023postBPix, 2023_Summer23BPix, Summer23BPix]
  luminosity: 9.69
  runs: [[369803, 370790]]
  directory: 2023_Summer23BPix
  campaign: Run3-23DSep23-Summer23BPix-NanoAODv12
  versions: {JME: 2026-07-15}
  pileup: {name: Collisions2023_*_eraD_GoldenJson}

2024:
  inherits: run3
  variables: {year: 2024}
  aliases: [2024_Summer24, Summer24]
  luminosity: 109.95
  runs: [[378981, 386951]]
  directory: 2024_Summer24|2024_Winter24
  campaign: Run3-24CDEReprocessingFGHIPrompt-Summer24-NanoAODv15
  versions: {BTV: 2026-03-10, JME: 2026-07-16, LUM: 2026-04-15}
  pileup: {file: puWeights_BCDEFGHI.json.gz, name: Collisions24_BCDEFGHI_goldenJSON}
