# The pilots of the profile `published`, on the pilots' seed. All of it is exploratory. README.md has the results.
version: 1
title: Pilots of the published study

hypotheses:
  H1: {baseline: A1, strategy: S1, confirmatory: false}

defaults:
  role: secondary
  replicates: 3
  trials: 8
  stratified: true
  network: {name: mlp, depth: 2, activation: relu, width: 32}
  training: {calibration_batches: 16, lr_schedule: cosine}
  search:
    lr: {log_uniform: [2e-3, 1e-2]}
    weight_decay: {log_uniform: [1e-4, 3e-3]}
    warmup_fraction: &switch {log_uniform: [0.03, 0.7]}
  skip: [sda, joint, readaptation, probe]
  evaluation: {max_samples: 5000, penalty_samples: 1000, penalties: own, curve_points: 2}

profiles:
  low-noise:
    seed: 3
    experiments:
      low-noise:
        data: {name: colored_mnist, train: [0.8, 0.9], test: [0.1], label_noise: 0.03, size: 14}
        search:
          <<: &low {penalty_weight: {choice: [1e-1, 1, 3, 1e1, 3e1, 1e2, 1e3, 1e5]}, warmup_fraction: *switch}
          steps: 800
          batch_size: 512
        arms:
          [erm, oracle, irmv1, {method: vrex, search: *low}, A1, A2, A3-all, A3-all@last,
           {method: girm-centred, mechanism: irmv1}, {method: girm-centred, mechanism: A1},
           {method: girm-centred, mechanism: A2}, {method: girm-centred, mechanism: A2-scale},
           {method: girm-centred, mechanism: basis}, {method: girm-centred, mechanism: A3-all@last}]

  low-noise-centred:
    seed: 3
    experiments:
      low-noise:
        data: {name: colored_mnist, train: [0.8, 0.9], test: [0.1], label_noise: 0.03, size: 14}
        trials: 6
        search:
          <<: &high {penalty_weight: {choice: [1e1, 1e2, 1e3, 1e4, 1e5, 1e7]}, warmup_fraction: {log_uniform: [0.03, 0.85]}}
          steps: 800
          batch_size: 1024
        arms:
          [erm, oracle, irmv1, {method: vrex, search: *high}, A1,
           {method: girm-centred, mechanism: irmv1}, {method: girm-centred, mechanism: basis},
           {method: girm-centred, mechanism: A2-scale@last}]

  colored:
    seed: 3
    experiments:
      colored-mnist:
        data: {name: colored_mnist, train: [0.8, 0.9], test: [0.1], label_noise: 0.25, size: 14}
        search:
          <<: &colored {penalty_weight: {choice: [1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e9]}, warmup_fraction: *switch}
          steps: 600
          batch_size: 1024
        arms: [erm, oracle, irmv1, {method: vrex, search: *colored}, A1, A2, A3-kernel, A2+A3-all, A3-all@last]

  colored-switch:
    seed: 3
    experiments:
      colored-mnist:
        data: {name: colored_mnist, train: [0.8, 0.9], test: [0.1], label_noise: 0.25, size: 14}
        replicates: 4
        search:
          <<: &wider {penalty_weight: {choice: [1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9]}, warmup_fraction: {log_uniform: [0.03, 0.85]}}
          steps: 600
          batch_size: 1024
        arms: [irmv1, {method: vrex, search: *wider}, A1, A3-all@last]

  teacher:
    seed: 3
    hypotheses:
      H1pp: {test: correlation, arms: [drawn], strategy: S1, outcome: {over: unseen}, confirmatory: false}
    experiments:
      teacher-adapters:
        replicates: 6
        data: {name: teacher_anticausal, train: [0.95, 0.8], test: [0.1, 0.5], classes: 2, samples: 4000, features: 16,
               label_code_noise: 0.9, context_code_noise: 0.2}
        search: {steps: 300, batch_size: 256, lr: {log_uniform: [1e-3, 1e-2]}, weight_decay: {log_uniform: [1e-6, 1e-2]},
                 penalty_weight: {choice: [1e1, 1e3, 1e5, 1e7]}}
        skip: [joint, readaptation, probe]
        adaptation: {samples: 32, steps: 10, learning_rates: [1e-3, 1e-2, 1e-1], validation_samples: 1000}
        arms:
          - erm
          - name: drawn
            family:
              size: 32
              kinds:
                A2-scale: &sixteenths
                  choice: [0.0625, 0.125, 0.1875, 0.25, 0.3125, 0.375, 0.4375, 0.5, 0.5625, 0.625, 0.6875, 0.75, 0.8125, 0.875, 0.9375, 1]
                A2-shift: *sixteenths
                lora: {powers_of_two: [1, 16]}
              layers: [first, last, all]

  tint:
    seed: 3
    defaults: &tint
      network: {width: 64}
      training: {estimator: halves}
      search:
        <<: &tinted {penalty_weight: {choice: [1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7]}, warmup_fraction: {log_uniform: [0.01, 0.5]}}
        steps: 300
        batch_size: 256
        lr: {log_uniform: [1e-3, 1e-2]}
        weight_decay: {log_uniform: [1e-3, 1e-1]}
      arms: [erm, oracle, irmv1, {method: vrex, search: *tinted}, A1, A2]
    experiments:
      noise-10:
        data: &pacs
          name: pacs
          features: timm/resnet18.a1_in1k
          train: [art_painting, cartoon]
          test: [photo]
          tint: {train: [0.95, 0.8], test: 0.1, label_noise: 0.1, warm_classes: [dog, elephant, giraffe, horse]}
      noise-20:
        data: {<<: *pacs, tint: {train: [0.95, 0.8], test: 0.1, label_noise: 0.2, warm_classes: [dog, elephant, giraffe, horse]}}
