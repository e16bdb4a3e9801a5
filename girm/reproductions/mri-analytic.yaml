# Huh and Baidya (2022): Appendix A, Theorem 5.1, and figures 2, 6 and 8. A trial is one start.
version: 1
title: The MRI paper's linear problems

defaults:
  replicates: 1
  trials: 4
  network: {name: linear, start: 3}
  training: {betas: [0.975, 0.999], rescale: false}
  search: {lr: 0.005, weight_decay: 0, batch_size: full, steps: 2000, warmup_fraction: 0}
  arms:
    - {name: erm, method: erm, search: {steps: 1}}  # every experiment needs this arm; no figure reads it
    - {name: IRM-v1, mechanism: irmv1, search: {penalty_weight: 5e4}, training: {clip_norm: 2}}
    - {name: MRI-v1, method: mri, search: {penalty_weight: 5e4}, training: {clip_norm: 2}}
  evaluation: {unseen_rows: test, probe_samples: 12, curve_points: 50, curve_samples: 16, curve_weights: 5}
  adaptation: {samples: 16, steps: 1, learning_rates: [1e-2], validation_samples: 16, joint: false}
  probes: {samples: 12, folds: 2}

profiles:
  published:
    seed: 1
    deviations:
      - The regression and the two-bit problems use the exact population, not 40,000 samples, whose noise alone would move the optima by about 0.015.
      - Appendix A's optima are those of hard constraints. The paper's clipped steps zigzag across IRM's constraints and never settle, so those runs are shown and not judged. The augmented Lagrangian, and the same penalty with small steps and momentum, are judged.
      - MRI by the penalty method gets 6,000 steps in the regression, not 2,000, because clipped steps move slowly along its constraint from distant starts.
      - Shape-Texture's linear classification has 2,000 training rows in each environment.
    experiments:
      regression:
        trials: 16
        data: {name: shape_texture, task: regression, inputs: linear, population: true}
        network: {start: 1}
        training: {optimizer: sgd, precision: float64}  # so that rounding cannot change which root a start reaches
        arms:
          - {name: erm, method: erm, search: {lr: 0.1, steps: 200}}
          - {name: IRM-v1, mechanism: irmv1, search: {penalty_weight: 5e4}, training: {clip_norm: 2}}
          - {name: IRM-relaxed, method: girm-centred, mechanism: irmv1, search: {penalty_weight: 5e4}, training: {clip_norm: 2}}
          - {name: MRI-v1, method: mri, search: {penalty_weight: 5e4, steps: 6000}, training: {clip_norm: 2}}
          - {name: IRM-v1 (small steps), mechanism: irmv1, search: {lr: 3e-6, penalty_weight: 5e4}, training: {momentum: 0.99, clip_norm: 30}}
          - name: IRM-v1 (ALM)
            method: girm-alm
            mechanism: irmv1
            search: &lagrangian {lr: 0.004, penalty_weight: 30, multiplier_rate: 20}
            training: &momentum {momentum: 0.9, clip_norm: 20}
          - {name: IRM-relaxed (ALM), method: girm-centred-alm, mechanism: irmv1, search: *lagrangian, training: *momentum}
          - {name: MRI-v1 (ALM), method: mri-alm, search: *lagrangian, training: *momentum}
      four-environments: &theorem
        data: {name: linear_model, training_environments: 4, spurious_features: 3, samples: 250, same_rows: true}
        network: {start: 1}
        training: {optimizer: sgd}
        arms:
          - {name: erm, method: erm, search: {lr: 0.02, steps: 300}}
          # A large λ, because random environments can be close to degenerate.
          - {name: MRI-v1 (ALM), method: mri-alm, search: {lr: 0.002, penalty_weight: 300, multiplier_rate: 30}, training: {momentum: 0.9}}
      three-environments:
        <<: *theorem
        data: {name: linear_model, training_environments: 3, spurious_features: 3, samples: 250, same_rows: true}
      toy-shape-texture:
        data: {name: shape_texture, inputs: linear, samples: 2500, validation_share: 0.1, test_share: 0.1}
      toy-cmnist-a:
        data: {name: two_bit, population: true, invariant: 0.75, train: [0.9, 0.8]}
      toy-cmnist-b-printed:
        data: {name: two_bit, population: true, invariant: 0.9, train: [1, 0.8]}
      toy-cmnist-b:
        data: {name: two_bit, population: true, invariant: 0.95, train: [1, 0.8]}
