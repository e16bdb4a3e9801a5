# Arjovsky et al. (2019), table 1, with the hyperparameters of their reproduce_paper_results.sh.
# Their L2 term has no factor ½, so `weight_decay` is twice their weight.
version: 1
title: IRM's Colored MNIST

interpretations:
  - Each environment has a third of the 70,000 digits, and 22,867 of them are trained on. The paper's have 25,000.
  - Training accuracy is that of 10,000 rows that were trained on, and test accuracy that of 10,000 rows of the unseen environment.
  - Adam's ε is divided by λ with the objective. The paper's code leaves it at 1e-8.
  - V-REx takes IRM's hyperparameters, as in the rerun by Rame et al. (2022) that gives its published figure.

defaults:
  replicates: 10
  trials: 1
  data: {name: colored_mnist, train: [0.8, 0.9], test: [0.1], size: 14, validation_share: 0.01, test_share: 0.01}
  search: {batch_size: full, steps: 501}
  arms: [erm]
  evaluation: {unseen_rows: test, penalty_samples: 200, probe_samples: 24}
  adaptation: {samples: 16, steps: 1, learning_rates: [1e-2], validation_samples: 16, joint: false}
  probes: {samples: 24, folds: 2}

experiments:
  erm:
    network: {name: mlp, width: 256}
    search: {lr: 0.001, weight_decay: 0.002}
  greyscale:
    data: {grey: true}
    network: {name: mlp, width: 83}
    search: {lr: 0.00281715, weight_decay: 0.00172057, steps: 101}
  penalised:
    network: {name: mlp, width: 390}
    search: {lr: 0.000489854, weight_decay: 0.00221589, penalty_weight: 91257.2, warmup_fraction: 0.379242}  # step 190
    training: {initial_penalty_weight: 1, reset_optimizer: false}
    arms:
      - {name: erm, method: erm, search: {steps: 1}}  # every experiment needs this arm; no cell reads it
      - {name: IRM, mechanism: irmv1}
      # The published penalty, (R₁ − R₂)², is four times the variance.
      - {name: V-REx, method: vrex, search: {penalty_weight: 365029, warmup_fraction: 0.379242}, training: {initial_penalty_weight: 4}}

profiles:
  published:
    seed: 1
    experiments: {erm: , greyscale: , penalised: }
  reduced:
    seed: 1
    deviations:
      - Three seeds, and batches of 4,096 rows from each environment in place of the full batch.
    defaults: {replicates: 3, search: {batch_size: 4096}}
    experiments: {erm: , greyscale: , penalised: }
