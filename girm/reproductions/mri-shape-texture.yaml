# Huh and Baidya (2022): table 2's Shape-Texture columns, and figures 3 and 7.
# As in their code, λ is the paper's μ, but μ/2 for IRM-v1's augmented Lagrangian. `multiplier_rate` is the paper's λ.
version: 1
title: The MRI paper's Shape-Texture

interpretations:
  - &last Table 2 is read as the last step's scores on held-out rows. The paper names neither.
  - As in the paper's code, five fixed batches take turns, and the regression's constraints are complex.
  - Pixels are rounded to bytes.

defaults:
  replicates: 10
  trials: 1
  data: {name: shape_texture, samples: 50000, validation_share: 0.02, test_share: 0.18}
  network: {name: one_convolution}
  training: {rescale: false}
  search: {lr: 0.01, weight_decay: 0.003, batch_size: 8000, steps: 2000, warmup_fraction: 0}
  arms:
    - erm
    - oracle
    - &irm {name: IRM-v1 (PM), mechanism: irmv1, search: {penalty_weight: 1e4}, training: &clipped {clip_norm: 2}}
    - &irm_alm {name: IRM-v1 (ALM), method: girm-alm, mechanism: irmv1, search: {penalty_weight: 5, multiplier_rate: 10}}
    - &mri {name: MRI-v1 (PM), method: mri, search: {penalty_weight: 1e4}, training: *clipped}
    - &mri_alm {name: MRI-v1 (ALM), method: mri-alm, search: {penalty_weight: 10, multiplier_rate: 10}}
  evaluation: {unseen_rows: test, penalty_samples: 1000, probe_samples: 24}
  adaptation: {samples: 16, steps: 1, learning_rates: [1e-2], validation_samples: 16, joint: false}
  probes: {samples: 24, folds: 2}

experiments:
  regression:
    data: {task: regression}
    search: {weight_decay: 0.005}
  classification:
    data: {task: classification}
  search:
    replicates: 1
    trials: 50
    arms:
      - erm
      - oracle
      - {<<: *irm, search: {penalty_weight: &wide {log_uniform: [1e2, 1e5]}}}
      - {<<: *mri, search: {penalty_weight: *wide}}
      - {name: IB-IRM, method: ib-irm, search: {penalty_weight: *wide, bottleneck_weight: *wide, warmup_fraction: 0}, training: *clipped}
      - {name: GroupDRO, method: groupdro, search: {groupdro_eta: {log_uniform: [1e-3, 10]}}, training: *clipped}
      - {name: MMD, method: mmd, search: {penalty_weight: {log_uniform: [0.1, 10]}}, training: *clipped}

profiles:
  published:
    seed: 1
    defaults: &as_coded {network: {real_start: true}, training: {batches: rotating}}
    experiments:
      regression:
        arms:
          - erm
          - oracle
          - &irm_complex {<<: *irm, mechanism: irmv1+phase, role: baseline}
          - &irm_alm_complex {<<: *irm_alm, mechanism: irmv1+phase, role: baseline}
          - *mri
          - *mri_alm
      classification:
      search:
  one-seed:
    description: Table 2 at the published size. Each arm is an experiment, so its cells show as soon as it ends.
    seed: 1
    deviations:
      - One seed in place of ten, and each arm has its own.
    defaults: {<<: *as_coded, replicates: 1, skip: [sda, joint, readaptation, probe]}
    experiments:
      classification.mri: {extends: classification, arms: [*mri]}
      regression.mri: {extends: regression, arms: [*mri]}
      classification.irm-alm: {extends: classification, arms: [*irm_alm]}
      classification.mri-alm: {extends: classification, arms: [*mri_alm]}
      classification.irm: {extends: classification, arms: [*irm]}
      regression.mri-alm: {extends: regression, arms: [*mri_alm]}
      regression.irm-alm: {extends: regression, arms: [*irm_alm_complex]}
      regression.irm: {extends: regression, arms: [*irm_complex]}
      classification.erm: {extends: classification, arms: [erm]}
      regression.erm: {extends: regression, arms: [erm]}
      classification.oracle: {extends: classification, arms: [oracle]}
      regression.oracle: {extends: regression, arms: [oracle]}
  reduced:
    seed: 1
    interpretations:
      - *last
      - Batches are drawn at random. The paper's code rotates five fixed ones.
      - In the regression, only the real part of IRM's constraint is enforced.
    deviations:
      - Three seeds, and batches of 400 rows in place of 8,000.
      - The penalty method's μ falls by the same factor. A squared constraint is biased by its variance over the batch size, and this keeps that term as it was.
      - The box plots have 8 trials in place of 50, with batches of 100 rows and 500 steps. Their ranges are the published ones.
    experiments:
      regression: &smaller
        replicates: 3
        search: {batch_size: 400}
        arms: [erm, oracle, {<<: *irm, search: {penalty_weight: 500}}, *irm_alm, {<<: *mri, search: {penalty_weight: 500}}, *mri_alm]
      classification: *smaller
      search: {trials: 8, search: {batch_size: 100, steps: 500}}
  misses:
    description: Arms that miss in the reduced form, with five times its batch and on its first seed. For `girm run`.
    seed: 1
    interpretations:
      - *last
      - Batches are drawn at random. The paper's code rotates five fixed ones.
      - In the regression, only the real part of each constraint is enforced.
    deviations:
      - Batches of 2,000 rows in place of 8,000. The penalty method's μ of 2,500 stands for the published 10,000.
    experiments:
      classification:
        replicates: 1
        search: {batch_size: 2000}
        arms:
          - {name: erm, method: erm, search: {steps: 1}}  # every experiment needs this arm
          - *irm_alm
          - *mri_alm
          - {<<: *mri, search: {penalty_weight: 2500}}
          - {<<: *mri, name: "MRI-v1 (PM), a tenth of μ", search: {penalty_weight: 250}}
