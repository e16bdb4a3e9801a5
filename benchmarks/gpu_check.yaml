# The runs that benchmarks/gpu_check.py compares. With plain SGD, a rounding error stays small.
version: 1
title: GPU check
defaults:
  replicates: 1
  trials: 2
  data: {name: colored_mnist, size: 14}
  training: {optimizer: sgd}
  search: {penalty_weight: {log_uniform: [1, 10]}, lr: 1e-2, weight_decay: 1e-4, warmup_fraction: 0.5, batch_size: 32, steps: 12}
  evaluation: {max_samples: 200, penalty_samples: 64, penalties: own, curve_points: 1}
  skip: [sda, joint, readaptation, probe]
profiles:
  check:
    seed: 0
    experiments:
      mlp:
        network: {name: mlp, depth: 2, width: 64, activation: elu}
        arms: [erm, irmv1, A1, A2, A3-in, A3-all, A1+A2]
      convnet:
        trials: 1
        network: {name: convnet, depth: 4, channels: 8, width: 16, norm: batch, activation: elu}
        arms: [erm, A2, A3-1x1]
