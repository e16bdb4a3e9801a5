# The preregistration. Every choice that can change a result is here; docs/protocol.md is the reference.
# The first `girm run` freezes one profile of it into the run store.
version: 1
title: Generalized Invariant Risk Minimization

hypotheses:
  H1:
    question: Does G-IRM with its best mechanism beat IRM?
    test: paired
    baseline: A1
    strategy: S1
  H1p:
    question: Does G-IRM with its best mechanism beat ERM?
    test: paired
    baseline: erm
    strategy: S3a
  H1pp:
    question: Do better adapters make better regularisers?
    test: correlation   # across mechanisms; confirmatory only where 20 or more are drawn from a family
    strategy: S1

# The paper names no tests. These thresholds are ours.
analysis:
  alpha: 0.05           # two-sided
  margin_points: 2
  margin_tau: 0.1
  min_replicates: 10
  min_mechanisms: 6
  guard_points: 5       # S3 first keeps trials this far above the constant predictor
  quantile: 0.25        # then this share of them, by its first criterion
  enforced_ratio: 0.5
  spurious_ratio: 1

interpretations:
  - α stays at zero in G-IRM. Equation 5 trains it, but section 2.2 calls it fixed, and the shared weights can absorb it.
  - IRM is mechanism A1, the read-out's weights and bias, as the paper says. Arjovsky's scalar IRMv1 is a further baseline.
  - A2 acts after a layer's normalisation. Before a BatchNorm its gradient is cancelled. On DenseNet, that is the first BatchNorm which a convolution's channels reach.
  - A3's variants are tensors that are broadcast and added to the weights. On dense layers they are analogues; A3-kernel is one number a layer.
  - A combination adds its parts' penalties unscaled, so the larger one dominates. The parts are recorded.
  - The paper calls its warm-up linear and cites IRM, which switches in one step. By default an arm is plain ERM until the sampled step, and then gets λ and a fresh optimiser. The literal ramp is a setting of its own.
  - The objective, with its weight decay and Adam's ε, is divided by max(1, λ). Risks and penalties are means over environments.
  - Widths are drawn from the powers of two in the paper's range.
  - Batch statistics are taken within each environment, so that one environment's risk depends on no other's rows.
  - data: [teacher_anticausal, teacher_causal]
    text: Anti-causal teacher data is a random network's image of a noisy code of the label and a less noisy code of a context. Causal teacher data draws the label from one teacher's logits plus β times another's.
  - data: [background_mnist]
    text: Background and foreground Colored MNIST is defined in a supplement that cannot be found. Here each of the two colours follows the label with its own probability, over three training environments.
  - data: [imagenet_c, imagenet_r]
    text: ImageNet-C and ImageNet-R have no training domains of their own. Both train on ImageNet-C's four corruptions outside its benchmark, split by photo.
  - SIL is reconstructed from a secondary description, as the variance of the environments' gradient norms.
  - S3 reads validation parts, and first drops trials that are no better than the constant predictor, whose penalty is zero.
  - SDA starts from the ERM model that S2 chose, with a fixed budget of samples and steps. Equation 3 uses that model's hyperparameters; an unseen environment starts from the mean of the trained α.
  - CKA uses the debiased estimator, and pairs rows by label, or by source image where the data set allows.
  - Domain decoding is also reported within each class, because environments can differ only in how label and colour go together.

# Every experiment starts from these.
defaults:
  replicates: 20
  trials: 16
  network:
    name: mlp
    depth: 2
    activation: relu
    width: {powers_of_two: [32, 256]}               # table 2
  training:
    optimizer: adam
    precision: float32
    estimator: squared
    warmup: step
  search:
    penalty_weight: {log_uniform: [1e0, 1e10]}      # table 2
    lr: {log_uniform: [1e-5, 1e-2]}                 # table 2
    weight_decay: {log_uniform: [1e-6, 1e-2]}       # table 2
    warmup_fraction: {uniform: [0.1, 0.9]}
    batch_size: {powers_of_two: [32, 256]}          # for each environment; or `full`
    environment_weight: {log_uniform: [0.1, 10]}    # erm-tuned; the paper gives no range
    steps: 5000
  arms: [erm, erm-tuned, oracle, irmv1, A1, A2, A3-in, A3-out, A3-kernel, A3-all, A1+A2, A2@last, A3-all@last]
  evaluation: {max_samples: 10000, penalty_samples: 10000, probe_samples: 128, curve_points: 6, curve_samples: 256}
  adaptation: {samples: 128, steps: 10, learning_rates: [1e-3, 1e-2, 1e-1], validation_samples: 1000, joint: true}
  probes: {samples: 256, folds: 3}

experiments:
  teacher-anticausal:
    data:
      name: teacher_anticausal
      train: [0.95, 0.8]        # how often the context equals the label
      test: [0.1]
      classes: 2
      samples: 4000
      features: 16
      label_code_noise: 0.9
      context_code_noise: 0.2
  teacher-causal:
    data:
      name: teacher_causal
      train: [2, 0.75]          # β, the weight of the spurious teacher
      test: [-1]
      classes: 2
      samples: 4000
      features: 16
      logit_scale: 3
  # For H1″. Every mechanism gets the same grid of κ, so that none is favoured by the scale of its penalty.
  teacher-adapters:
    extends: teacher-anticausal
    data: {test: [0.1, 0.5]}
    stratified: true
    training: {calibration_batches: 16, lr_schedule: cosine}
    arms:
      - erm
      - &family
        name: drawn
        role: secondary
        search: {penalty_weight: {choice: [1e1, 1e3, 1e5]}, warmup_fraction: {log_uniform: [0.03, 0.7]}}
        family:
          size: 24
          kinds:
            A2-scale: {choice: [0.125, 0.25, 0.5, 1]}
            A2-shift: {choice: [0.125, 0.25, 0.5, 1]}
            lora: {powers_of_two: [1, 16]}
          layers: [first, last, all]
    evaluation: {penalties: own}
    skip: [joint, readaptation, probe]
  colored-mnist:
    data:
      name: colored_mnist
      train: [0.8, 0.9]         # how often the colour equals the label
      test: [0.1]
      label_noise: 0.25
      size: 14
  background-mnist:
    data: {name: background_mnist, size: 14}

  # The paper's convolutional networks. A3-1x1 differs from A3-all only here.
  colored-mnist-conv:
    extends: colored-mnist
    data: {size: 28}
    network: &convnet
      name: convnet
      depth: {choice: [4, 6, 8]}
      kernel: {choice: [3, 5]}
      channels: {powers_of_two: [32, 1024]}
      width: {powers_of_two: [32, 1024]}
      norm: {choice: [none, batch, group]}
      activation: {choice: [relu, elu]}
    arms: &conv_arms_with_oracle
      [erm, erm-tuned, oracle, irmv1, A1, A2, A3-in, A3-out, A3-kernel, A3-all, A3-1x1,
       A1+A2, A1+A3-in, A1+A3-out, A1+A3-kernel, A1+A3-all, A1+A3-1x1, A2@first, A2@last, A3-all@first, A3-all@last]
  background-mnist-conv:
    data: {name: background_mnist, size: 28}
    network: *convnet
    arms: *conv_arms_with_oracle
  rotated-mnist:
    data: {name: rotated_mnist, size: 28}
    network: *convnet
    arms: &conv_arms
      [erm, erm-tuned, irmv1, A1, A2, A3-in, A3-out, A3-kernel, A3-all, A3-1x1,
       A1+A2, A1+A3-in, A1+A3-out, A1+A3-kernel, A1+A3-all, A1+A3-1x1, A2@first, A2@last, A3-all@first, A3-all@last]
  digits:
    extends: rotated-mnist
    data: {name: digits, test: each}                # leave one domain out: an experiment for each
  mnist-c:
    extends: rotated-mnist
    data: {name: mnist_c, test: each}

  # Natural images, with the paper's "more limited sweep": the ranges are DomainBed's for pretrained networks.
  pacs:
    data: {name: pacs, test: each}
    network: {name: resnet50, pretrained: torchvision, batch_norm: frozen}
    search: {lr: {log_uniform: [1e-5, 3e-4]}, batch_size: 32}
    arms: *conv_arms
  vlcs:
    extends: pacs
    data: {name: vlcs, test: each}
  terra-incognita:
    extends: pacs
    data: {name: terra_incognita, test: each}
  imagenet-c:
    extends: pacs
    data: {name: imagenet_c, severity: 3}
  imagenet-r:
    extends: pacs
    data: {name: imagenet_r, severity: 3}

profiles:
  smoke:
    description: Every stage on generated data, in seconds. Too small for verdicts.
    seed: 1
    deviations:
      - Three replicates of two short trials at one width. It tests the harness, not the hypotheses.
    defaults:
      replicates: 3
      trials: 2
      data: {samples: 600}
      network: {width: 16}
      search: {steps: 40, batch_size: 64, lr: {log_uniform: [3e-3, 3e-2]}, penalty_weight: {log_uniform: [1e0, 1e4]}}
      arms: [erm, erm-tuned, oracle, irmv1, A1, A2, A3-in, A3-all, A1+A2, A2@last]
      evaluation: {probe_samples: 24, curve_points: 4, curve_samples: 64}
      adaptation: {samples: 64, steps: 4, learning_rates: [1e-2, 1e-1]}
      probes: {samples: 24, folds: 2}
    experiments:
      teacher-anticausal:

  quick:
    description: Both teacher data sets, with enough replicates for verdicts. Downloads nothing.
    seed: 2
    deviations:
      - Width 32, batch 256, 300 steps and 6 trials, to fit five minutes on two cores.
      - Learning rates from 1e-3 and λ up to 1e7, because shorter runs learn nothing at lower rates.
      - H1″ is tested on 24 mechanisms drawn from a family, on the anti-causal teacher, with 3 trials of 200 steps and a calibrated λ.
    hypotheses:
      H1pp: &drawn {arms: [drawn], outcome: {over: unseen}}
    defaults:
      replicates: 12
      trials: 6
      network: {width: 32}
      search: {steps: 300, batch_size: 256, lr: {log_uniform: [1e-3, 1e-2]}, penalty_weight: {log_uniform: [1e0, 1e7]}}
      evaluation: {probe_samples: 64}
      probes: {samples: 64, folds: 2}
    experiments:
      teacher-anticausal:
      teacher-causal:
      teacher-adapters: {trials: 3, search: {steps: 200}}

  pilot:
    description: Real Colored MNIST at narrowed ranges, on seeds of its own. Never pooled with another profile.
    seed: 3
    deviations:
      - Width 32, batch 1,024, 600 steps and 8 trials, to fit 45 minutes on two cores.
      - Learning rates from 1e-3 and λ from 1e3 to 1e7, the part of the paper's ranges in which IRMv1 works at this size.
    defaults:
      replicates: 10
      trials: 8
      network: {width: 32}
      search: {steps: 600, batch_size: 1024, lr: {log_uniform: [1e-3, 1e-2]}, penalty_weight: {log_uniform: [1e3, 1e7]}}
      evaluation: {max_samples: 5000, penalty_samples: 5000}
      probes: {samples: 128}
    experiments:
      colored-mnist:

  relaxations:
    description: Centred gradients and the augmented Lagrangian beside equation 5, on the pilot's seeds. Exploratory.
    seed: 3
    deviations:
      - The pilot's first three replicates, at its sizes. Too few for verdicts.
      - The augmented Lagrangian draws λ from 1 to 1e3, and its multiplier's rate from 1 to 100.
    defaults:
      role: secondary
      replicates: 3
      trials: 8
      network: {width: 32}
      search: {steps: 600, batch_size: 1024, lr: {log_uniform: [1e-3, 1e-2]}, penalty_weight: {log_uniform: [1e3, 1e7]}}
      arms:
        [erm, oracle, mri, mri-alm,
         A1, {method: girm-centred, mechanism: A1}, {method: girm-alm, mechanism: A1}, {method: girm-centred-alm, mechanism: A1},
         A2, {method: girm-centred, mechanism: A2}, {method: girm-alm, mechanism: A2}, {method: girm-centred-alm, mechanism: A2},
         A3-all, {method: girm-centred, mechanism: A3-all}, {method: girm-alm, mechanism: A3-all}, {method: girm-centred-alm, mechanism: A3-all}]
      evaluation: {max_samples: 5000, penalty_samples: 5000}
      adaptation: {joint: false}
      probes: {samples: 128}
    experiments:
      colored-mnist:

  core:
    description: The confirmatory study, sized for two CPU cores.
    seed: 8
    deviations:
      - Two confirmatory data sets and three secondary ones, all small. No natural images, no further digit domains and no pretrained network.
      - One network an experiment, where the paper searches over widths and architectures. It is an MLP with two hidden layers of 32 units or, on Rotated MNIST, four 3×3 convolutions of 16 channels and one dense layer of 32, with no normalisation.
      - MNIST is averaged down to 14×14 pixels. Rotated MNIST trains on 15°, 30°, 45° and 60°, and holds out 0° and 75°; no other split is run.
      - Short runs, of 600 steps on the Colored MNISTs, 400 on Rotated MNIST and 300 on teacher data. Learning rates start at 1e-3, not 1e-5, because short runs learn little below it.
      - One batch size for each environment, 512 on the Colored MNISTs, 32 on Rotated MNIST and 256 on teacher data. The paper draws from 32 to 256; 512 is the size at which IRMv1 was checked to work. The squared penalty includes its gradient's sampling variance, most of all at 32.
      - λ goes up to 1e7, not 1e10, and up to 1e4 on Rotated MNIST, so that fewer trials fall where the penalty swamps the risk.
      - An arm gets 12 trials on Colored MNIST, 8 on Rotated MNIST and 6 elsewhere. The paper gives no number. ERM has no λ to miss, so a short search favours it.
      - Of the combinations with A1, only A1+A2 is run; of the layer subsets, only the last hidden layer.
      - Accuracy is measured on up to 5,000 rows of each part, and on 1,000 on Rotated MNIST, where the held-out penalty gets 256.
      - On Rotated MNIST, SDA gets 256 samples and lower learning rates, because on pilot seeds 64 samples gained almost nothing. Equation 3 and ERM with tuned environment weights are not run there.
    hypotheses: &first_hypotheses
      H1pp: {test: concordance}
    defaults: &core
      role: secondary
      replicates: 20
      trials: 6
      network: {width: 32}
      search: {steps: 600, batch_size: 512, lr: {log_uniform: [1e-3, 1e-2]}, penalty_weight: {log_uniform: [1e0, 1e7]}}
      evaluation: {max_samples: 5000, penalty_samples: 5000}
      probes: {samples: 128}
    experiments:
      colored-mnist:
        role: confirmatory
        replicates: 30
        trials: 12
        data: {sweep_points: 11}
        extra_arms:
          - vrex
          - mri
          - {method: girm-alm, mechanism: A1}
          - {name: irmv1 linear, mechanism: irmv1, training: {warmup: linear}, role: secondary}
          - {name: A1 linear, mechanism: A1, training: {warmup: linear}}
          - {name: A2 linear, mechanism: A2, training: {warmup: linear}}
      background-mnist:
      teacher-anticausal: &core_teacher
        search: {steps: 300, batch_size: 256}
        evaluation: {probe_samples: 64}
        probes: {samples: 64, folds: 2}
      teacher-causal: *core_teacher
      rotated-mnist: &core_rotated
        role: confirmatory
        replicates: 30
        trials: 8
        data: {size: 14, test: [0, 75]}
        network: {depth: 4, kernel: 3, channels: 16, norm: none, activation: relu}
        search: {steps: 400, batch_size: 32, penalty_weight: {log_uniform: [1e0, 1e4]}}
        arms: [erm, irmv1, A1, A2, A3-in, A3-out, A3-kernel, A3-all, A3-1x1, A1+A2, A2@last, A3-all@last]
        evaluation: {max_samples: 1000, penalty_samples: 256, probe_samples: 80, curve_samples: 64}
        adaptation: {samples: 256, learning_rates: [3e-4, 3e-3, 3e-2], validation_samples: 256, joint: false}
        probes: {samples: 80, folds: 2}

  core-pilot:
    description: The checks that sized `core`, on the pilot's seeds. Too small for verdicts.
    seed: 3
    deviations:
      - The sizes of `core`, with five replicates. One trial shows whether SDA tells the mechanisms apart, and twelve whether IRMv1 works.
    hypotheses: *first_hypotheses
    defaults: {<<: *core, replicates: 5, trials: 1, adaptation: {joint: false}}
    experiments:
      colored-mnist:
      colored-mnist-irm: {extends: colored-mnist, trials: 12, arms: [erm, irmv1]}
      rotated-mnist:
        <<: *core_rotated
        role: secondary
        replicates: 5
        trials: 1
        search: {steps: 400, batch_size: 32, warmup_fraction: 0.95}   # SDA starts from ERM, so the other arms may be short

  extended:
    description: The second study, with a calibrated λ, controls and natural images. Sized for two CPU cores.
    seed: 9
    deviations:
      - Three small experiments and one for H1″, each with one network. The natural images are PACS as frozen ResNet-18 features, without augmentation, so no mechanism reaches a convolution there.
      - λ is not drawn from the paper's range. It is κ·‖∇R‖/‖∇P‖ at the switch, and all mechanisms of an experiment share one grid of κ, which includes 0. An arm has one trial for each κ.
      - Short runs on mini-batches, with a learning rate that falls along a cosine. The other ranges are narrower than the paper's, and the trials cover them evenly.
      - On Rotated MNIST and PACS the penalty is the inner product of two half batches' gradients, since the squared one is mostly sampling variance there.
      - MNIST has 14×14 pixels. Rotated MNIST holds out 0° and 75° only, and its `@last` is the dense hidden layer.
      - Of the paper's mechanisms, A3-kernel and A3-1x1 are not run. Rotated MNIST and PACS have fewer mechanisms than Colored MNIST, and Rotated MNIST has no baselines but ERM and IRMv1.
      - H1″ is tested on 32 mechanisms drawn from a declared family, on Colored MNIST whose unseen environment has random colours, so that there is no flipped rule to learn. On PACS's features the pilot's mechanisms scored too alike to rank.
      - Only that experiment has SDA. Equation 3 and adaptation of the penalised models are not run.
      - Three forms that the paper does not have were chosen by their test accuracy on the pilot's seeds. Only the hypothesis `New` tests them. All ranges were set on those seeds too, so the design is not blind to the arms.
    hypotheses: &second_hypotheses
      H1pp: {test: correlation, arms: [drawn], outcome: {over: unseen}}
      H1: {pool: splits}
      H1p: {pool: splits}
      Success: &success
        question: Does one of the paper's mechanisms beat IRMv1, ERM and a constant together?
        baseline: [irmv1, erm, constant]
        strategy: S1
        pool: splits
      New: &new
        <<: *success
        question: Does one of three new forms beat IRMv1, ERM and a constant together?
        arms: [A2-scale@last, irmv1+A2-scale, basis]
      Unseen: &unseen
        <<: *success
        question: Selected on the training domains, does a mechanism beat all three on the mean of the unseen ones?
        strategy: training-domain
        outcome: {over: unseen, aggregate: mean}
        confirmatory: false
      Shuffled: &shuffled
        question: Does A2's penalty need the environments?
        arms: [A2]
        baseline: A2 shuffled
        strategy: S1
        pool: splits
        confirmatory: false
    defaults: &second
      replicates: 14
      trials: 6
      stratified: true
      training: {calibration_batches: 16, lr_schedule: cosine}
      search: {lr: {log_uniform: [2e-3, 1e-2]}, weight_decay: {log_uniform: [1e-4, 3e-3]}}
      arms:
        [erm, erm-reset, irmv1, A1, A2, A3-all, A3-all@last,
         {mechanism: A2-scale@last, role: secondary}, {mechanism: irmv1+A2-scale, role: secondary}, {mechanism: basis, role: secondary},
         {name: A2 shuffled, mechanism: A2, training: {shuffle_environments: true}}]
      skip: [sda, joint, readaptation]
      evaluation: {max_samples: 5000, penalty_samples: 2000, penalties: own, probe_samples: 70, curve_points: 4}
      probes: {samples: 140, folds: 2}
    experiments:
      colored-mnist: &second_colored
        replicates: 16
        trials: 8
        network: {width: 32}
        search:
          <<: &coloured {penalty_weight: {choice: [0, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e9]}, warmup_fraction: {uniform: [0.2, 0.6]}}
          steps: 600
          batch_size: 1024
        extra_arms:
          [tied-oracle, A1+A2, A2@last, A3-in, A3-out, A1+A3-all,
           {mechanism: A2-scale, role: secondary}, {mechanism: A2-shift, role: secondary}, {mechanism: A2-shift@last, role: secondary},
           {method: girm-centred, mechanism: A2}, {method: girm-centred, mechanism: A2-scale},
           {name: A2 from tied, mechanism: A2, training: {warmup_method: tied-oracle}},
           {name: A2-scale from tied, mechanism: A2-scale, training: {warmup_method: tied-oracle}},
           {method: vrex, search: *coloured}, {method: sil, search: *coloured}, {method: fishr, search: *coloured}, coral, groupdro]
      rotated-mnist: &second_rotated
        data: {size: 14, test: [0, 75]}
        network: {depth: 4, kernel: 3, channels: 16, width: 32, norm: none, activation: relu}
        training: {estimator: halves}
        search: {steps: 800, batch_size: 32, penalty_weight: {choice: [0, 1e-2, 1e-1, 1, 1e1, 1e3]}, warmup_fraction: {uniform: [0.6, 0.8]}}
        evaluation: {max_samples: 1000, penalty_samples: 256, curve_samples: 64}
      pacs: &second_pacs
        data: {features: timm/resnet18.a1_in1k}
        network: {name: mlp, depth: 2, width: 64, activation: relu}
        training: {estimator: halves}
        search:
          <<: &natural {penalty_weight: {choice: [0, 1, 1e1, 1e2, 1e4, 1e6]}, warmup_fraction: {uniform: [0.2, 0.6]}}
          steps: 400
          batch_size: 64
          lr: {log_uniform: [1e-3, 1e-2]}
          weight_decay: {log_uniform: [1e-4, 1e-2]}
        extra_arms: [A1+A2, {method: vrex, search: *natural}, {method: sil, search: *natural}, {method: fishr, search: *natural}, coral, groupdro]
      adapters: &adapters
        extends: colored-mnist
        replicates: 12
        trials: 4
        data: {test: [0.5]}
        network: {width: 32}
        search: {steps: 600, batch_size: 1024, penalty_weight: {choice: [0, 1e3, 1e5, 1e7]}, warmup_fraction: {uniform: [0.2, 0.6]}}
        arms:
          - erm
          - name: drawn
            role: secondary
            family:
              size: 32
              kinds:
                A2-scale: {choice: [0.125, 0.25, 0.5, 1]}
                A2-shift: {choice: [0.125, 0.25, 0.5, 1]}
                lora: {powers_of_two: [1, 16]}
                A3-in: null
                A3-all: null
              layers: [first, last, all]
        skip: [joint, readaptation, probe]
        adaptation: {samples: 1024, steps: 600, patience: 60, interval: 10, learning_rates: [1e-3, 1e-2, 1e-1], validation_samples: 1000}

  extended-pilot:
    description: The design of `extended`, with four replicates on the pilot's seeds. Too small for verdicts.
    seed: 3
    deviations:
      - Those of `extended`, and fewer replicates.
    hypotheses: *second_hypotheses
    defaults: {<<: *second, replicates: 4}
    experiments:
      colored-mnist: {<<: *second_colored, replicates: 4}
      rotated-mnist: *second_rotated
      pacs: *second_pacs
      adapters: {<<: *adapters, replicates: 4}

  extended-early:
    description: The Colored MNIST of `extended`, with the penalty switched on earlier. Exploratory.
    seed: 19
    deviations:
      - Those of `extended`. It was designed after that study's results, in which A1 did best at the shortest warm-up.
    hypotheses:
      H1: {confirmatory: false}
      H1p: {confirmatory: false}
      H1pp: {test: concordance, confirmatory: false}
      Success: {<<: *success, confirmatory: false}
    defaults: {<<: *second, role: secondary, skip: [joint, readaptation, probe]}
    experiments:
      colored-mnist:
        replicates: 10
        trials: 8
        network: {width: 32}
        search: {<<: *coloured, warmup_fraction: {uniform: [0, 0.2]}, steps: 600, batch_size: 1024}
        arms: [erm, irmv1, A1, A2, A3-all, A3-all@last]

  gpu:
    description: Colored MNIST at the paper's ranges, and H1″ on the anti-causal teacher. Sized for 15 minutes of one H100.
    seed: 11
    deviations:
      - Colored MNIST has 14×14 pixels, and gets 1,000 steps of 1,024 rows an environment. In small batches the squared penalty is mostly sampling variance.
      - Of the combinations with A1, only A1+A2 is run; of the layer subsets, only the last hidden layer. ERM with tuned environment weights is not run.
      - H1′ leaves A1 out of its contenders, since A1 is IRM.
      - H1″ is tested on 96 mechanisms drawn from a family, at width 32, with 300 steps, learning rates from 1e-3 and a calibrated λ.
      - Equation 3, adaptation of the penalised models, CKA and domain decoding are not run.
    hypotheses: &gpu_hypotheses
      H1p: {arms: [A2, A3-in, A3-out, A3-kernel, A3-all, A1+A2, A2@last, A3-all@last]}
      H1pp: *drawn
    defaults: &gpu
      replicates: {looks: [14, 17, 20]}
      skip: [joint, readaptation, probe]
      evaluation: {max_samples: 5000, penalty_samples: 5000, penalties: own, curve_points: 4}
    experiments:
      colored-mnist: &gpu_colored
        trials: 24
        stratified: true
        search: {steps: 1000, batch_size: 1024}
        arms: [erm, irmv1, A1, A2, A3-in, A3-out, A3-kernel, A3-all, A1+A2, A2@last, A3-all@last]
      teacher-adapters: &gpu_adapters
        trials: 8
        network: {width: 32}
        search: {steps: 300, batch_size: 256, lr: {log_uniform: [1e-3, 1e-2]}}
        adaptation: {samples: 64}
        arms:
          - erm
          - <<: *family
            family: &wide_family
              size: 96
              kinds:
                A2-scale: &sixteenths
                  choice: [0.0625, 0.125, 0.1875, 0.25, 0.3125, 0.375, 0.4375, 0.5, 0.5625, 0.625, 0.6875, 0.75, 0.8125, 0.875, 0.9375, 1]
                A2-shift: *sixteenths
                lora: {powers_of_two: [1, 16]}
              layers: [first, last, all]

  gpu-short:
    description: The arms and stages of `gpu`, short enough for a CPU. Too small for verdicts.
    seed: 12
    deviations:
      - Those of `gpu`, with two replicates of a few short trials, and 6 drawn mechanisms. It tests the harness, not the hypotheses.
    hypotheses: *gpu_hypotheses
    defaults: {<<: *gpu, replicates: 2}
    experiments:
      colored-mnist: {<<: *gpu_colored, trials: 4, search: {steps: 40, batch_size: 256}}
      teacher-adapters: {<<: *gpu_adapters, trials: 3, arms: [erm, {<<: *family, family: {<<: *wide_family, size: 6}}]}

  images-short:
    description: Real digits and PACS through to a report, short enough for a CPU. Too small for verdicts.
    seed: 4
    deviations:
      - One short trial of three arms, on part of the images. It tests the harness, not the hypotheses.
    defaults:
      role: secondary
      replicates: 1
      trials: 1
      arms: [erm, A1, A2]
      search: {batch_size: 32, weight_decay: 1e-5, penalty_weight: 1, warmup_fraction: 0.9}
      evaluation: {max_samples: 400, penalty_samples: 64, probe_samples: 60, curve_points: 3, curve_samples: 32}
      adaptation: {samples: 32, steps: 3, learning_rates: [1e-2], validation_samples: 32, joint: false}
      probes: {samples: 60, folds: 2}
    experiments:
      digits:
        data: {domains: [mnist, usps, mnist_m], images: 6000}
        network: &small_convnet {depth: 4, kernel: 3, channels: 32, width: 128, norm: none, activation: relu}
        search: {lr: 2e-3, steps: 400}
      pacs:
        data: {size: 64, test: [photo]}
        network: &resnet18 {name: resnet18, pretrained: timm/resnet18.a1_in1k, batch_norm: batch}
        search: {lr: 5e-4, steps: 80, batch_size: 16}

  images:
    description: Convolutional networks on digits, and ResNet-18 on PACS. Sized for one H100.
    seed: 5
    deviations:
      - One convolutional network (4 layers of 32 channels), batch 128, 400 steps and 4 trials, with learning rates from 1e-3 and λ up to 1e7.
      - Three of the five digit domains. PACS at 64 pixels with ResNet-18. Both have too few replicates for verdicts.
    defaults:
      replicates: 12
      trials: 4
      search: {steps: 400, batch_size: 128, lr: {log_uniform: [1e-3, 1e-2]}, penalty_weight: {log_uniform: [1e0, 1e7]}}
      arms: [erm, irmv1, A1, A2, A3-in, A3-out, A3-kernel, A3-all, A3-1x1, A1+A2, A2@last]
      evaluation: {max_samples: 2000, penalty_samples: 2000, probe_samples: 64}
      probes: {samples: 64, folds: 2}
    experiments:
      colored-mnist-conv: {network: *small_convnet, data: {sweep_points: 11}, extra_arms: [oracle]}
      background-mnist-conv: {network: *small_convnet, data: {sweep_points: 11}, extra_arms: [oracle]}
      rotated-mnist: {network: *small_convnet, data: {test: [0, 75]}}
      digits:
        role: secondary
        replicates: 3
        data: {domains: [mnist, usps, mnist_m], images: 9000}
        network: *small_convnet
      pacs:
        role: secondary
        replicates: 2
        trials: 2
        data: {size: 64}
        network: *resnet18
        search: {steps: 100, batch_size: 32, lr: {log_uniform: [1e-4, 1e-3]}}
        arms: [erm, irmv1, A1, A2, A3-1x1]
        adaptation: {joint: false}

  full:
    description: Every experiment of the paper's section 3, at its ranges, with every baseline. For a cluster.
    seed: 6
    deviations:
      - The paper gives no number of steps, trials or replicates. Natural images get 8 trials, batch 32 and learning rates up to 3e-4.
      - Terra Incognita is added. It, MNIST-C and the variations of architecture and optimiser are secondary, so that the confirmatory family can reach significance.
      - H1″ is confirmatory on 24 mechanisms drawn from a family, on the anti-causal teacher. The paper's own mechanisms are too few and too alike for that.
    hypotheses:
      H1pp: *drawn
      Declared:
        question: Among the paper's own mechanisms, do better adapters make better regularisers?
        test: correlation
        strategy: S1
        confirmatory: false
    defaults:
      extra_arms:
        [vrex, mmrex, sil, groupdro, coral, mmd, mixup, dann, cdann, mldg, iga, fishr, sd, ib-erm, ib-irm,
         {name: A1+A2 balanced, mechanism: A1+A2, options: {balanced: true}}]
    experiments:
      teacher-anticausal: &mlp
        network: {depth: {choice: [2, 3, 4, 6]}, activation: {choice: [relu, elu]}}
        arms: &mlp_arms
          [erm, erm-tuned, oracle, irmv1, A1, A2, A3-in, A3-out, A3-kernel, A3-all,
           A1+A2, A1+A3-in, A1+A3-out, A1+A3-kernel, A1+A3-all, A2@first, A2@last, A3-all@first, A3-all@last]
      teacher-causal: *mlp
      teacher-adapters: {extra_arms: []}
      # Students with fewer and with far more weights than their teachers, which have one layer of 32 units.
      teacher-anticausal-under: {extends: teacher-anticausal, role: secondary, network: {width: 4}, arms: *mlp_arms}
      teacher-anticausal-over: {extends: teacher-anticausal, role: secondary, network: {width: 1024, depth: 4}, arms: *mlp_arms}
      teacher-causal-under: {extends: teacher-causal, role: secondary, network: {width: 4}, arms: *mlp_arms}
      teacher-causal-over: {extends: teacher-causal, role: secondary, network: {width: 1024, depth: 4}, arms: *mlp_arms}
      colored-mnist: {<<: *mlp, data: {sweep_points: 11}}
      background-mnist: {<<: *mlp, data: {sweep_points: 11}}
      colored-mnist-wide: {extends: colored-mnist, role: secondary, network: {width: {powers_of_two: [32, 1024]}}, arms: *mlp_arms}
      colored-mnist-full-batch: {<<: *mlp, extends: colored-mnist, role: secondary, search: {batch_size: full, steps: 501}}
      colored-mnist-sgd: {<<: *mlp, extends: colored-mnist, role: secondary, training: {optimizer: sgd, momentum: 0.9}}
      colored-mnist-linear-warmup: {<<: *mlp, extends: colored-mnist, role: secondary, training: {warmup: linear}}
      colored-mnist-halves: {<<: *mlp, extends: colored-mnist, role: secondary, training: {estimator: halves}}
      colored-mnist-conv: {data: {sweep_points: 11}}
      background-mnist-conv: {data: {sweep_points: 11}}
      rotated-mnist: {data: {test: each}}
      digits:
      mnist-c: {role: secondary}
      pacs: {trials: 8}
      pacs-alexnet: {extends: pacs, role: secondary, trials: 8, network: {name: alexnet, pretrained: torchvision}}
      pacs-resnet18: {extends: pacs, role: secondary, trials: 8, network: {name: resnet18, pretrained: torchvision, batch_norm: frozen}}
      pacs-densenet121: {extends: pacs, role: secondary, trials: 8, network: {name: densenet121, pretrained: torchvision, batch_norm: frozen}}
      vlcs: {trials: 8}
      terra-incognita: {role: secondary, trials: 8}
      imagenet-c: {trials: 8}
      imagenet-r: {trials: 8}
