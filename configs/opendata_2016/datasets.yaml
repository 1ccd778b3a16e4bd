# The datasets of `tthcp --opendata`: CMS's 2016 periods G and H, in NanoAOD v9. Each `record` is a page of
# https://opendata.cern.ch/record/, and is replaced by its files. docs/opendata.md gives the cross sections' sources.
SingleMuon_G: {record: 30530, metadata: {<<: &data {isMC: false, year: 2016postVFP}, primaryDataset: SingleMuon, era: G}}
SingleMuon_H: {record: 30563, metadata: {<<: *data, primaryDataset: SingleMuon, era: H}}
SingleElectron_G: {record: 30529, metadata: {<<: *data, primaryDataset: SingleElectron, era: G}}
SingleElectron_H: {record: 30562, metadata: {<<: *data, primaryDataset: SingleElectron, era: H}}
DoubleMuon_G: {record: 30522, metadata: {<<: *data, primaryDataset: DoubleMuon, era: G}}
DoubleMuon_H: {record: 30555, metadata: {<<: *data, primaryDataset: DoubleMuon, era: H}}
DoubleEG_G: {record: 30521, metadata: {<<: *data, primaryDataset: DoubleEG, era: G}}
DoubleEG_H: {record: 30554, metadata: {<<: *data, primaryDataset: DoubleEG, era: H}}
MuonEG_G: {record: 30528, metadata: {<<: *data, primaryDataset: MuonEG, era: G}}
MuonEG_H: {record: 30561, metadata: {<<: *data, primaryDataset: MuonEG, era: H}}

# Cross sections are in pb, and include the branching ratios. That of W → ℓν is 3 × 0.108 = 0.324.
ttHTobb_ttTo2L2Nu:
  record: 67647
  metadata:
    <<: &simulation {isMC: true, year: 2016postVFP, sum_of_weights: runs}
    process: ttH
    xsec: 0.031003  # 0.5071 × 0.5824 × 0.324²
    cp: matrix-element
TTTo2L2Nu:
  record: 67801
  metadata: {<<: *simulation, xsec: 87.31, ttbar: inclusive}  # 831.76 × 0.324²
TTToSemiLeptonic:
  record: 67993
  metadata: {<<: *simulation, process: tt_semileptonic, xsec: 364.35}  # 831.76 × 2 × 0.324 × 0.676
ST_tW_top:
  record: 64895
  metadata: &single_top {<<: *simulation, top_pt: false, process: tW, xsec: 19.467}  # 35.85 × (1 − 0.676²)
ST_tW_antitop:
  record: 64839
  metadata: *single_top
TTZToQQ:
  record: 68207
  metadata: {<<: *simulation, top_pt: false, process: ttZ, xsec: 0.5297}
TTZToLLNuNu:
  record: 68187
  metadata: {<<: *simulation, top_pt: false, process: ttZ, xsec: 0.2529}
TTWJetsToLNu:
  record: 68073
  metadata: {<<: *simulation, top_pt: false, process: ttW, xsec: 0.2043}
DYJetsToLL_M-50:
  record: 35671
  metadata: {<<: *simulation, top_pt: false, process: drell_yan, xsec: 6077.22}
