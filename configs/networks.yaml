# Networks by name. A channel's `models` picks from them; a config file adds or changes them under the key `networks`.
mlp: &default
  kind: mlp
  epochs: 4
  batch: 512
  min_batches: 16
  schedule: linear
  learning_rate: 0.005
  weight_decay: 0.3
gcn: {<<: *default, kind: gcn, optimiser: muon, learning_rate: 0.01}
optimal:
  <<: *default
  kind: optimal
  members: 2
  epochs: 6
  batch: 256
  optimiser: muon
  learning_rate: 0.015
unfolded:
  <<: *default
  kind: flow
  affine: true
  gated: true
  epochs: 10
  optimiser: muon
  learning_rate: 0.02
  weight_decay: 0.15

# Table 1 and section 4 of arXiv:2405.16499. It gives no widths for the GCN.
p1_mlp: &p1
  kind: mlp
  widths: [256, 128, 64]
  dropout: 0.2
  b_tags: false
  epochs: 20
  patience: 20
  batch: 500
  optimiser: adam
  learning_rate: 0.0001
  weight_decay: 0.0001
  schedule: constant
  precision: auto
p1_mlp_literal: {<<: *p1, joined_widths: []}
p1_gcn: {<<: *p1, kind: gcn, graph_widths: [64, 64, 64], dropout: 0.25, joined_widths: [64, 64, 64]}

# Table 1 of arXiv:2308.00027. Its five layers a block are four hidden ones and the output.
p2_flow: &p2
  kind: flow
  coordinates: eq7
  condition: objects
  blocks: 16
  widths: [256, 256, 256, 256]
  bins: 10
  bayesian: none
  calibrate: false
  epochs: 100
  patience: 10
  batch: 1024
  optimiser: adam
  learning_rate: 0.0002
  weight_decay: 0
  schedule: constant
  precision: auto
p2_bayesian_flow: {<<: *p2, bayesian: all, epochs: 200}
