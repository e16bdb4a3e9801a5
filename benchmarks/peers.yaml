# Our side of benchmarks/peers.py, which sets the sizes. A run is measured as a peer measures it, and no more.
version: 1
title: Against the peers
defaults:
  replicates: 1
  trials: 1
  skip: [sda, joint, readaptation, probe]
  data: {name: pacs, test: [sketch], validation_share: 0.1, test_share: 0.1}
  search:
    lr: {log_uniform: [1e-5, 3e-4]}
    weight_decay: {log_uniform: [1e-6, 1e-2]}
    penalty_weight: {log_uniform: [1e-1, 1e5]}
    warmup_fraction: 0.5
    batch_size: 32
  arms:
    - erm
    - {name: IRM, mechanism: irmv1, training: {estimator: halves}}
    - {name: V-REx, method: vrex, search: {warmup_fraction: 0.5}}
  # DomainBed scores every image twice at least: after the first step and after the last.
  evaluation: {checkpoints: 2, penalties: own, penalty_samples: 32, curve_points: 1, curve_samples: 8}
experiments:
  step:
    data: {augment: false}
    network: {name: resnet18, batch_norm: frozen}
    arms: [erm, {name: IRM, mechanism: irmv1, training: {estimator: halves}}]
  search:
    network: {name: resnet18, batch_norm: frozen}
  heads:
    network: {name: mlp, depth: 0}
  # The authors' reproduce_paper_results.sh. Their L2 term has no factor ½.
  irm:
    data: {name: colored_mnist, train: [0.8, 0.9], test: [0.1], size: 14, validation_share: 0.01, test_share: 0.01}
    network: {name: mlp, width: 390}
    training: {initial_penalty_weight: 1, reset_optimizer: false}
    search: {batch_size: full, lr: 0.000489854, weight_decay: 0.00221589, penalty_weight: 91257.2, warmup_fraction: 0.379242}
    arms: [{name: IRM, mechanism: irmv1}]
    evaluation: {checkpoints: 1, penalty_samples: 200, curve_points: 6, curve_samples: 256}
