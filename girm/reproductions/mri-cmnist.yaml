# Huh and Baidya (2022): table 2's Colored MNIST columns, and figure 4.
# As in their code, λ is the paper's μ, but μ/2 for IRM-v1's augmented Lagrangian. `multiplier_rate` is the paper's λ.
version: 1
title: The MRI paper's Colored MNIST

interpretations:
  - &noise CMNISTb has p_i = 0.95. At the printed 0.9 no model can reach the published accuracy of 0.94, so that version is shown and not judged.
  - &last Table 2 is read as the last step's scores on held-out rows. The paper names neither.
  - As in the paper's code, 72 fixed batches take turns, and the training environments are scored under augmentation.
  - &beta Adam's β₁ is the paper's 0.975. The example in its repository runs with 0.9.

defaults:
  replicates: 10
  trials: 1
  data: {name: colored_mnist, test: [0.1], size: 28, augment: true, validation_share: 0.02, test_share: 0.18}
  network: {name: lenet}
  training: {betas: [0.975, 0.999], rescale: false}
  search: {lr: 0.001, weight_decay: 0.001, batch_size: 256, steps: 10000, warmup_fraction: 0}
  arms:
    - erm
    - oracle
    - &irm {name: IRM-v1 (PM), mechanism: irmv1, search: {penalty_weight: 1e4}, training: &clipped {clip_norm: 2}}
    - &irm_alm {name: IRM-v1 (ALM), method: girm-alm, mechanism: irmv1, search: {penalty_weight: 5, multiplier_rate: 10}}
    - &mri {name: MRI-v1 (PM), method: mri, search: {penalty_weight: 1e4}, training: *clipped}
    - &mri_alm {name: MRI-v1 (ALM), method: mri-alm, search: {penalty_weight: 10, multiplier_rate: 10}}
  evaluation: {unseen_rows: test, penalty_samples: 400, probe_samples: 24}
  adaptation: {samples: 16, steps: 1, learning_rates: [1e-2], validation_samples: 16, joint: false}
  probes: {samples: 24, folds: 2}

experiments:
  cmnist-a:
    data: {label_noise: 0.25, train: [0.9, 0.8]}
    arms:
      - erm
      - oracle
      - *irm
      - &irm_alm_a {<<: *irm_alm, search: {penalty_weight: 0.5, multiplier_rate: 10}}
      - *mri
      - &mri_alm_a {<<: *mri_alm, search: {penalty_weight: 1, multiplier_rate: 10}}
  cmnist-b:
    data: {label_noise: 0.05, train: [1, 0.8]}
  cmnist-b-printed:
    data: {label_noise: 0.1, train: [1, 0.8]}
  search:
    extends: cmnist-b
    replicates: 1
    trials: 50
    search: {steps: 5000}
    arms:
      - erm
      - oracle
      - {<<: *irm, search: {penalty_weight: &wide {log_uniform: [1e2, 1e5]}}}
      - {<<: *irm_alm, search: {penalty_weight: {uniform: [0.5, 5]}, multiplier_rate: &moderate {uniform: [1, 10]}}}
      - {<<: *mri, search: {penalty_weight: *wide}}
      - {<<: *mri_alm, search: {penalty_weight: *moderate, multiplier_rate: *moderate}}

profiles:
  published:
    seed: 1
    defaults: &as_coded {data: {augment_held_out: true}, training: {batches: rotating}}
    experiments: {cmnist-a: , cmnist-b: , cmnist-b-printed: , search: }
  one-seed:
    description: Table 2 at the published size. Each arm is an experiment, so its cells show as soon as it ends.
    seed: 1
    deviations:
      - One seed in place of ten, and each arm has its own.
    defaults: {<<: *as_coded, replicates: 1, skip: [sda, joint, readaptation, probe]}
    experiments:
      cmnist-a.irm-alm: {extends: cmnist-a, arms: [*irm_alm_a]}
      cmnist-b.irm-alm: {extends: cmnist-b, arms: [*irm_alm]}
      cmnist-a.erm: {extends: cmnist-a, arms: [erm]}
      cmnist-a.mri: {extends: cmnist-a, arms: [*mri]}
      cmnist-b.mri: {extends: cmnist-b, arms: [*mri]}
      cmnist-a.mri-alm: {extends: cmnist-a, arms: [*mri_alm_a]}
      cmnist-b.irm: {extends: cmnist-b, arms: [*irm]}
      cmnist-b.mri-alm: {extends: cmnist-b, arms: [*mri_alm]}
      cmnist-b.erm: {extends: cmnist-b, arms: [erm]}
      cmnist-a.irm: {extends: cmnist-a, arms: [*irm]}
      cmnist-a.oracle: {extends: cmnist-a, arms: [oracle]}
      cmnist-b.oracle: {extends: cmnist-b, arms: [oracle]}
  reduced:
    seed: 1
    interpretations: &plainer
      - *noise
      - *last
      - No score is measured under augmentation. In the paper's code, those of the training environments are.
      - *beta
    deviations:
      - Three seeds (one for the printed CMNISTb), with 2,500 steps of 128 rows in place of 10,000 steps of 256.
      - The penalty method's μ is halved with the batch, which keeps the bias of its squared constraint as it was.
      - The multipliers' rate is four times the published one, so that they can travel as far in a quarter of the steps.
      - The box plots have 8 trials in place of 50, with 500 steps of 64 rows. Their ranges are the published ones.
    experiments:
      cmnist-a:
        replicates: 3
        search: &shorter {steps: 2500, batch_size: 128}
        arms:
          - erm
          - oracle
          - &irm_half {<<: *irm, search: {penalty_weight: 5e3}}
          - {<<: *irm_alm, search: {penalty_weight: 0.5, multiplier_rate: 40}}
          - &mri_half {<<: *mri, search: {penalty_weight: 5e3}}
          - {<<: *mri_alm, search: {penalty_weight: 1, multiplier_rate: 40}}
      cmnist-b: &b
        replicates: 3
        search: *shorter
        arms:
          - erm
          - oracle
          - *irm_half
          - {<<: *irm_alm, search: {penalty_weight: 5, multiplier_rate: 40}}
          - *mri_half
          - {<<: *mri_alm, search: {penalty_weight: 10, multiplier_rate: 40}}
      cmnist-b-printed: {<<: *b, replicates: 1}
      search: {trials: 8, search: {steps: 500, batch_size: 64}}
  misses:
    description: Arms that miss in the reduced form, at the published size and on its first seed. For `girm run`.
    seed: 1
    interpretations: *plainer
    defaults: {replicates: 1}
    experiments:
      cmnist-a:
        arms: &suspects
          - &idle {name: erm, method: erm, search: {steps: 1}}  # every experiment needs this arm
          - *mri
          - {<<: *mri, name: "MRI-v1 (PM), μ = 1,000", search: {penalty_weight: 1e3}}
          - {<<: *mri_alm, search: {penalty_weight: 1, multiplier_rate: 10}}
          - {<<: *mri_alm, name: "MRI-v1 (ALM), μ = 10"}
      cmnist-b:
        arms: [erm, *mri_alm]
      two-bit-a:
        data: {name: two_bit}
        network: {name: linear}
        arms: *suspects
