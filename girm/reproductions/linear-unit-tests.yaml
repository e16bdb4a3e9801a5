# Aubin et al. (2021), table 1, at the settings that their search chose (from the results in their repository).
# Their IRMv1 is (1 − λ)·risk + λ·Σ penalty. So `penalty_weight` is 3λ/(1 − λ), and their decay is divided by 1 − λ.
version: 1
title: The linear unit tests

interpretations:
  - Every seed draws its own first weights. The authors' seeds share those of the chosen setting.
  - The error is the square loss in example 1, and else the share of wrong classes, with the spurious block shuffled.

defaults:
  replicates: 50
  trials: 1
  data: {name: linear_unit_test, samples: 30000, validation_share: 0.33333, test_share: 0.33333, standardised: false}
  network: {name: linear, start: 0.316228, bias: true}  # as torch.nn.Linear(10, 1)
  training: {rescale: false}
  search: {batch_size: full, steps: 10000}
  evaluation: {unseen_rows: test, penalty_samples: 200, curve_points: 2, curve_samples: 16}
  skip: [sda, joint, readaptation, probe]

experiments:
  example1:
    data: {example: 1}
    arms:
      - {method: erm, search: {lr: 0.0006954, weight_decay: 0.008025}}
      - {<<: &irm {name: IRMv1, mechanism: irmv1+offset, role: baseline}, search: {lr: 0.0001613, weight_decay: 4.7974797e-5, penalty_weight: 6.0009001, warmup_fraction: 0}}
      - {name: IGA, method: iga, search: {lr: 0.0001171, weight_decay: 7.19e-6, penalty_weight: 12870}}
      - {method: oracle, search: {lr: 0.0006954, weight_decay: 0.008025}}
  example1s:
    data: {example: 1, scrambled: true}
    arms:
      - {method: erm, search: {lr: 0.005151, weight_decay: 0.001592}}
      - {<<: *irm, search: {lr: 0.0001613, weight_decay: 4.7974797e-5, penalty_weight: 6.0009001, warmup_fraction: 0}}
      - {name: IGA, method: iga, search: {lr: 0.0001171, weight_decay: 7.19e-6, penalty_weight: 12870}}
      - {method: oracle, search: {lr: 0.0006954, weight_decay: 0.008025}}
  example2:
    data: {example: 2}
    arms:
      - {method: erm, search: {lr: 0.00392, weight_decay: 1.716e-6}}
      - {<<: *irm, search: {lr: 0.00392, weight_decay: 1.5199291e-5, penalty_weight: 23.572188, warmup_fraction: 0}}
      - {name: IGA, method: iga, search: {lr: 0.001074, weight_decay: 9.059e-6, penalty_weight: 13.79}}
      - {method: oracle, search: {lr: 0.00392, weight_decay: 1.716e-6}}
  example2s:
    data: {example: 2, scrambled: true}
    arms:
      - {method: erm, search: {lr: 0.0009176, weight_decay: 0.0003474}}
      - {<<: *irm, search: {lr: 0.00392, weight_decay: 1.5199291e-5, penalty_weight: 23.572188, warmup_fraction: 0}}
      - {name: IGA, method: iga, search: {lr: 0.0004934, weight_decay: 8.214e-6, penalty_weight: 11.21}}
      - {method: oracle, search: {lr: 0.00392, weight_decay: 1.716e-6}}
  example3:
    data: {example: 3}
    arms:
      - {method: erm, search: {lr: 0.00392, weight_decay: 1.716e-6}}
      - {<<: *irm, search: {lr: 0.0006954, weight_decay: 0.17715232, penalty_weight: 63.225166, warmup_fraction: 0}}
      - {name: IGA, method: iga, search: {lr: 0.005151, weight_decay: 0.001592, penalty_weight: 2373}}
      - {method: oracle, search: {lr: 0.002198, weight_decay: 0.002668}}
  example3s:
    data: {example: 3, scrambled: true}
    arms:
      - {method: erm, search: {lr: 0.00392, weight_decay: 1.716e-6}}
      - {<<: *irm, search: {lr: 0.001096, weight_decay: 0.8213253, penalty_weight: 358.44578, warmup_fraction: 0}}
      - {name: IGA, method: iga, search: {lr: 0.006472, weight_decay: 0.001154, penalty_weight: 5661}}
      - {method: oracle, search: {lr: 0.002198, weight_decay: 0.002668}}
  # Exploratory. On a linear model, centred A1 is IGA with a third of its penalty.
  example1-search: &search
    data: {example: 1}
    replicates: 10
    trials: 20
    stratified: true
    search: {lr: {log_uniform: [1e-4, 1e-2]}, weight_decay: {log_uniform: [1e-6, 1e-2]}}
    arms:
      - {name: A1, mechanism: A1, search: &own {penalty_weight: {log_uniform: [1, 1e5]}, warmup_fraction: 0}}
      - {name: centred A1, method: girm-centred, mechanism: A1, search: *own}
      - {name: MRI, method: mri, search: *own}
  example1s-search: {<<: *search, data: {example: 1, scrambled: true}}
  example2-search: {<<: *search, data: {example: 2}}
  example2s-search: {<<: *search, data: {example: 2, scrambled: true}}
  example3-search: {<<: *search, data: {example: 3}}
  example3s-search: {<<: *search, data: {example: 3, scrambled: true}}

profiles:
  published:
    seed: 1
    experiments:
      example1:
      example1s:
      example2:
      example2s:
      example3:
      example3s:
      example1-search:
      example1s-search:
      example2-search:
      example2s-search:
      example3-search:
      example3s-search:
  reduced:
    seed: 1
    deviations:
      - Ten seeds in place of 50, with 1,000 steps on 2,500 rows of each environment in place of 10,000 on 10,000.
      - The learning rates are ten times the chosen ones and Adam's β₂ is 0.99, so that a run can travel as far.
      - The exploratory searches have 3 seeds, 8 trials and 1,000 training rows in each environment.
    defaults:
      replicates: 10
      data: {samples: 15000, validation_share: 0.16667, test_share: 0.66667}
      search: {steps: 1000}
      training: {betas: [0.9, 0.99]}
    experiments:
      example1:
        arms:
          - {method: erm, search: {lr: 0.006954, weight_decay: 0.008025}}
          - {<<: *irm, search: {lr: 0.001613, weight_decay: 4.7974797e-5, penalty_weight: 6.0009001, warmup_fraction: 0}}
          - {name: IGA, method: iga, search: {lr: 0.001171, weight_decay: 7.19e-6, penalty_weight: 12870}}
          - {method: oracle, search: {lr: 0.006954, weight_decay: 0.008025}}
      example1s:
        arms:
          - {method: erm, search: {lr: 0.05151, weight_decay: 0.001592}}
          - {<<: *irm, search: {lr: 0.001613, weight_decay: 4.7974797e-5, penalty_weight: 6.0009001, warmup_fraction: 0}}
          - {name: IGA, method: iga, search: {lr: 0.001171, weight_decay: 7.19e-6, penalty_weight: 12870}}
          - {method: oracle, search: {lr: 0.006954, weight_decay: 0.008025}}
      example2:
        arms:
          - {method: erm, search: {lr: 0.0392, weight_decay: 1.716e-6}}
          - {<<: *irm, search: {lr: 0.0392, weight_decay: 1.5199291e-5, penalty_weight: 23.572188, warmup_fraction: 0}}
          - {name: IGA, method: iga, search: {lr: 0.01074, weight_decay: 9.059e-6, penalty_weight: 13.79}}
          - {method: oracle, search: {lr: 0.0392, weight_decay: 1.716e-6}}
      example2s:
        arms:
          - {method: erm, search: {lr: 0.009176, weight_decay: 0.0003474}}
          - {<<: *irm, search: {lr: 0.0392, weight_decay: 1.5199291e-5, penalty_weight: 23.572188, warmup_fraction: 0}}
          - {name: IGA, method: iga, search: {lr: 0.004934, weight_decay: 8.214e-6, penalty_weight: 11.21}}
          - {method: oracle, search: {lr: 0.0392, weight_decay: 1.716e-6}}
      example3:
        arms:
          - {method: erm, search: {lr: 0.0392, weight_decay: 1.716e-6}}
          - {<<: *irm, search: {lr: 0.006954, weight_decay: 0.17715232, penalty_weight: 63.225166, warmup_fraction: 0}}
          - {name: IGA, method: iga, search: {lr: 0.05151, weight_decay: 0.001592, penalty_weight: 2373}}
          - {method: oracle, search: {lr: 0.02198, weight_decay: 0.002668}}
      example3s:
        arms:
          - {method: erm, search: {lr: 0.0392, weight_decay: 1.716e-6}}
          - {<<: *irm, search: {lr: 0.01096, weight_decay: 0.8213253, penalty_weight: 358.44578, warmup_fraction: 0}}
          - {name: IGA, method: iga, search: {lr: 0.06472, weight_decay: 0.001154, penalty_weight: 5661}}
          - {method: oracle, search: {lr: 0.02198, weight_decay: 0.002668}}
      example1-search: &smaller
        replicates: 3
        trials: 8
        data: {samples: 5000, validation_share: 0.4, test_share: 0.4}
        search: {lr: {log_uniform: [1e-3, 1e-1]}}
      example1s-search: *smaller
      example2-search: *smaller
      example2s-search: *smaller
      example3-search: *smaller
      example3s-search: *smaller
