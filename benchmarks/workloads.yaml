# The searches that benchmarks/throughput.py times. Only their length depends on the device.
version: 1
title: Throughput
defaults:
  replicates: 1
  data: {name: colored_mnist, size: 14}
  network: {name: mlp, depth: 2, width: {powers_of_two: [32, 256]}}
  search:
    penalty_weight: {log_uniform: [1e0, 1e10]}
    lr: {log_uniform: [1e-5, 1e-2]}
    weight_decay: {log_uniform: [1e-6, 1e-2]}
    warmup_fraction: {uniform: [0.1, 0.9]}
    batch_size: 128
  arms: [erm, irmv1, A1, A2, A3-in, A3-out, A3-kernel, A3-all, A1+A2]
  evaluation: {max_samples: 2000, penalty_samples: 2000}
experiments:
  mlp-mini: {}
  mlp-full:
    search: {batch_size: full}
    evaluation: {curve_points: 1}
  conv:
    data: {size: 28}
    network: {name: convnet, depth: 4, channels: 32, width: 128}
    evaluation: {max_samples: 256, penalty_samples: 256, probe_samples: 32, curve_points: 1}
  teacher:
    data: {name: teacher_anticausal}
    network: {width: 32}
  sda:
    network: {width: 128}
    adaptation: {samples: 128, steps: 50, learning_rates: [1e-3, 1e-2, 1e-1]}
profiles:
  cpu:
    seed: 0
    experiments:
      mlp-mini: {trials: 16, search: {steps: 150}}
      mlp-full: {trials: 8, search: {steps: 10}}
      conv: {trials: 4, search: {steps: 16}}
      teacher: {replicates: 2, trials: 32, search: {steps: 300}}
      sda: {replicates: 8, trials: 1, search: {steps: 1}}
  cuda:
    seed: 0
    experiments:
      mlp-mini: {trials: 64, search: {steps: 1000}}
      mlp-full: {trials: 16, search: {steps: 300}}
      conv: {trials: 4, search: {steps: 500}}
      teacher: {trials: 128, search: {steps: 1000}}
      sda: {replicates: 8, trials: 1, search: {steps: 1}}
