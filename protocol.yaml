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
  H1p:                  # A1 is IRM, so it has the role of a baseline and is no contender here
    question: Does G-IRM with its best mechanism beat ERM?
    test: paired
    baseline: erm
    strategy: S3a
  H1pp:
    question: Do better adapters make better regularisers?
    test: correlation   # confirmatory only where 20 or more mechanisms are drawn from a family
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
  - The paper calls its warm-up linear and cites IRM, which switches in one step. An arm is plain ERM until the sampled step, and then gets λ and a fresh optimiser. The literal ramp is a setting of its own.
  - The mechanisms' penalties differ in scale by orders of magnitude, so one range of λ would favour some. Each trial draws κ instead, and λ is set at the switch so that the penalty's gradient is κ times as long as the risk's.
  - The switch is drawn log-uniformly from 3% to 85% of the steps, where the paper draws it uniformly from 10% to 90%. IRM and the richer mechanisms do best near 10%, and IRMv1 much later.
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
  stratified: true                                  # a replicate's trials cover each range evenly
  network:
    name: mlp
    depth: 2
    activation: relu
    width: {powers_of_two: [32, 256]}               # table 2
  training:
    optimizer: adam
    lr_schedule: cosine
    precision: float32
    estimator: squared
    warmup: step
    calibration_batches: 16                         # so `penalty_weight` is κ
  search:
    <<: &penalty
      penalty_weight: {log_uniform: [1e0, 1e10]}    # table 2's range of λ
      warmup_fraction: &switch {log_uniform: [0.03, 0.85]}
    lr: {log_uniform: [1e-5, 1e-2]}                 # table 2
    weight_decay: {log_uniform: [1e-6, 1e-2]}       # table 2
    batch_size: {powers_of_two: [32, 256]}          # for each environment; or `full`
    environment_weight: {log_uniform: [0.1, 10]}    # erm-tuned; the paper gives no range
    steps: 5000
  arms:
    [erm, erm-tuned, oracle, irmv1, &vrex {method: vrex, search: *penalty}, &irm {mechanism: A1, role: baseline},
     A2, A3-in, A3-out, A3-kernel, A3-all, A1+A2, A2+A3-all, A2@last, A3-all@last]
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
  # For H1″. SDA gets few rows, because with more every mechanism gains about as much.
  teacher-adapters:
    extends: teacher-anticausal
    data: {test: [0.1, 0.5]}
    network: {width: 32}
    search: {steps: 300, batch_size: 256, lr: {log_uniform: [1e-3, 1e-2]}}
    arms:
      - erm
      - &family
        name: drawn
        role: secondary
        search: {penalty_weight: {choice: [1e3, 1e5, 1e7]}, warmup_fraction: {log_uniform: [0.03, 0.7]}}
        family: &members
          size: 96
          kinds:
            A2-scale: &sixteenths
              choice: [0.0625, 0.125, 0.1875, 0.25, 0.3125, 0.375, 0.4375, 0.5, 0.5625, 0.625, 0.6875, 0.75, 0.8125, 0.875, 0.9375, 1]
            A2-shift: *sixteenths
            lora: {powers_of_two: [1, 16]}
          layers: [first, last, all]
    evaluation: {penalties: own}
    adaptation: {samples: 32}
    skip: [joint, readaptation, probe]
  colored-mnist:
    data:
      name: colored_mnist
      train: [0.8, 0.9]         # how often the colour equals the label
      test: [0.1]
      label_noise: 0.25
      size: 14
  # With little label noise IRMv1 is no better than ERM, so there is room to beat it.
  colored-mnist-low-noise:
    extends: colored-mnist
    data: {label_noise: 0.03}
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
      [erm, erm-tuned, oracle, irmv1, *vrex, *irm, A2, A3-in, A3-out, A3-kernel, A3-all, A3-1x1,
       A1+A2, A1+A3-in, A1+A3-out, A1+A3-kernel, A1+A3-all, A1+A3-1x1, A2+A3-all, A2@first, A2@last, A3-all@first, A3-all@last]
  background-mnist-conv:
    data: {name: background_mnist, size: 28}
    network: *convnet
    arms: *conv_arms_with_oracle
  rotated-mnist:
    data: {name: rotated_mnist, size: 28}
    network: *convnet
    arms: &conv_arms
      [erm, erm-tuned, irmv1, *vrex, *irm, A2, A3-in, A3-out, A3-kernel, A3-all, A3-1x1,
       A1+A2, A1+A3-in, A1+A3-out, A1+A3-kernel, A1+A3-all, A1+A3-1x1, A2+A3-all, A2@first, A2@last, A3-all@first, A3-all@last]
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
  # Natural images in which a cue misleads: animals against the rest, under a warm or a cool tint.
  pacs-tinted:
    data:
      name: pacs
      features: timm/resnet18.a1_in1k
      train: [art_painting, cartoon]
      test: [photo]
      tint: {train: [0.95, 0.8], test: 0.1, label_noise: 0.1, warm_classes: [dog, elephant, giraffe, horse]}
    network: {width: 64}
    training: {estimator: halves}
    search:
      <<: &tinted
        penalty_weight: {choice: [1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7]}
        warmup_fraction: {log_uniform: [0.01, 0.5]}
      steps: 300
      batch_size: 256
      lr: {log_uniform: [1e-3, 1e-2]}
      weight_decay: {log_uniform: [1e-3, 1e-1]}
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
      search: {steps: 40, batch_size: 64, lr: {log_uniform: [3e-3, 3e-2]}, penalty_weight: &mild {log_uniform: [1e0, 1e4]}}
      arms:
        [erm, erm-tuned, oracle, irmv1, {method: vrex, search: {penalty_weight: *mild, warmup_fraction: *switch}}, *irm,
         A2, A3-in, A3-all, A1+A2, A2@last]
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
      - Learning rates from 1e-3 and κ up to 1e7, because shorter runs learn nothing at lower rates.
      - H1″ is tested on 24 mechanisms drawn from a family, on the anti-causal teacher, with 3 trials of 200 steps.
    hypotheses:
      H1pp: &drawn {arms: [drawn], outcome: {over: unseen}}
    defaults:
      replicates: 12
      trials: 6
      network: {width: 32}
    experiments:
      teacher-anticausal: &quick
        search: &short
          <<: &moderate {penalty_weight: {log_uniform: [1e1, 1e7]}, warmup_fraction: *switch}
          steps: 300
          batch_size: 256
          lr: {log_uniform: [1e-3, 1e-2]}
        arms:
          [erm, erm-tuned, oracle, irmv1, &moderate_vrex {method: vrex, search: *moderate}, *irm,
           A2, A3-in, A3-out, A3-kernel, A3-all, A1+A2, A2@last, A3-all@last]
        evaluation: {probe_samples: 64}
        probes: {samples: 64, folds: 2}
      teacher-causal: *quick
      teacher-adapters:
        trials: 3
        search: {steps: 200}
        arms: [erm, {<<: *family, family: {<<: *members, size: 24}}]

  pilot:
    description: The Colored MNIST of `published`, on seeds of its own. Never pooled with another profile.
    seed: 3
    deviations:
      - Width 32, batch 1,024, 600 steps and 8 trials, to fit 45 minutes on two cores.
      - Learning rates from 2e-3, and a narrower range of weight decay, at which IRMv1 works at this size.
    defaults: &small
      replicates: 10
      trials: 8
      network: {width: 32}
      skip: [joint, readaptation]
      evaluation: {max_samples: 5000, penalty_samples: 2000, penalties: own, probe_samples: 72, curve_points: 4}
      probes: {samples: 100, folds: 2}
    experiments:
      colored-mnist: &colored
        search: &colored_search
          <<: &strong {penalty_weight: {choice: [1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9]}, warmup_fraction: *switch}
          steps: 600
          batch_size: 1024
          lr: {log_uniform: [2e-3, 1e-2]}
          weight_decay: {log_uniform: [1e-4, 3e-3]}
        arms: [erm, oracle, irmv1, {method: vrex, search: *strong}, *irm, A2, A3-kernel, A3-all, A3-all@last, A1+A2, A2+A3-all]

  published:
    description: The published study of all three hypotheses, sized for two CPU cores.
    seed: 31
    deviations:
      - The confirmatory networks are small MLPs of one size, with two hidden layers of 32 units, or of 64 on frozen ResNet-18 features of PACS. The paper searches over widths and architectures, and fine-tunes.
      - MNIST is averaged down to 14×14 pixels. PACS trains on art and cartoons, and holds out photos; no other split is run. The other digit domains, VLCS and ImageNet are not run.
      - Colored MNIST with little label noise, and PACS with a planted tint, are not in the paper. They were added because plain PACS has no cue that misleads, and IRMv1 leaves little room on Colored MNIST.
      - Runs have 300 to 800 steps of Adam, so learning rates start at 1e-3 or 2e-3, and not at 1e-5. Weight decay has narrower or higher ranges than the paper's. Colored MNIST has batches of 1,024 rows an environment, because in small batches the squared penalty is mostly sampling variance.
      - An arm gets 6 or 8 trials in the confirmatory experiments, which share a grid of κ, and 4 in the others. The paper gives no number. ERM has no κ to miss, so a short search favours it.
      - H1 and H1′ have six contenders. A3-in, A3-out, A2@last, ERM with tuned environment weights, SIL, equation 3 and adaptation after G-IRM are run only on the anti-causal teacher, and A3-1x1 only on Rotated MNIST. DomainBed's other methods, and SGD, are not run.
      - H1″ is tested on 96 mechanisms drawn from a family of scales, shifts and low-rank adapters, since the paper's own are too few to test a correlation.
      - The ranges and data options were set on pilots with other seeds, in which the arms' test accuracies were seen. So the design is not blind to the arms.
      - Plain PACS has features of images at 112 pixels. Rotated MNIST has 14×14 pixels and one small convolutional network, and holds out 0° and 75°.
      - Accuracy is measured on up to 5,000 rows of each split, and on 1,000 on Rotated MNIST.
    hypotheses:
      H1pp: *drawn
      Strongest:
        question: Does a mechanism beat IRMv1, V-REx and ERM together?
        baseline: [irmv1, vrex, erm]
        strategy: S1
        confirmatory: false
      ByA2:
        question: Selected by A2's penalty, whatever its own, does a mechanism beat ERM with tuned environment weights?
        baseline: erm-tuned
        strategy: S3a(A2)
        confirmatory: false
    defaults: {<<: *small, role: secondary, replicates: 5, trials: 4, skip: [sda, joint, readaptation]}
    experiments:
      colored-mnist:
        <<: [*colored, &confirmatory {role: confirmatory, replicates: {looks: [12, 14]}, trials: 8}]
      colored-mnist-low-noise:
        <<: *confirmatory
        trials: 6
        search:
          <<: [&low {penalty_weight: {choice: [1, 1e1, 1e2, 1e3, 1e4, 1e5]}, warmup_fraction: *switch}, *colored_search]
          steps: 800
        arms: [erm, oracle, irmv1, {method: vrex, search: *low}, *irm, A2, A3-kernel, A3-all, A3-all@last, A1+A2, A2+A3-all]
      pacs-tinted:
        <<: *confirmatory
        network: {width: 64}
        arms: [erm, oracle, irmv1, {method: vrex, search: *tinted}, *irm, A2, A3-kernel, A3-all, A3-all@last, A1+A2, A2+A3-all]
      teacher-adapters:
        <<: *confirmatory
        trials: 6
        skip: [joint, readaptation, probe]
        evaluation: {curve_points: 2}

      # The rest of the paper's protocol, at a size that describes and does not decide.
      teacher-anticausal:
        replicates: 10
        search: *short
        arms:
          [erm, erm-tuned, oracle, irmv1, *moderate_vrex, {method: sil, search: *moderate}, *irm,
           A2, A3-in, A3-out, A3-kernel, A3-all, A1+A2, A2@last, A3-all@last]
        skip: []
        evaluation: {penalties: all}
      teacher-anticausal-under: &student
        extends: teacher-anticausal
        network: {width: 4}
        search: *short
        arms: [erm, irmv1, *moderate_vrex, *irm, A2, A3-all@last]
        skip: &no_stages [sda, joint, readaptation, probe]
      teacher-anticausal-over: {<<: *student, network: {width: 128}}
      teacher-causal-under: {<<: *student, extends: teacher-causal}
      teacher-causal-over: {<<: *student, extends: teacher-causal, network: {width: 128}}
      background-mnist:
        search: {<<: [*moderate, *colored_search], batch_size: 512}
        arms: [erm, oracle, irmv1, *moderate_vrex, *irm, A2, A3-all@last]
        skip: *no_stages
      pacs-plain:
        data: {name: pacs, features: timm/resnet18.a1_in1k, size: 112, train: [art_painting, cartoon], test: [photo]}
        network: {width: 64}
        training: {estimator: halves}
        search: {<<: [&gentle {penalty_weight: {choice: [1e-2, 1, 1e2, 1e4]}, warmup_fraction: *switch}, *short], batch_size: 64}
        arms: [erm, irmv1, &gentle_vrex {method: vrex, search: *gentle}, *irm, A2, A3-all@last]
        skip: *no_stages
      rotated-mnist:
        replicates: 3
        trials: 4
        data: {size: 14, test: [0, 75]}
        network: {depth: 4, kernel: 3, channels: 16, norm: none, activation: relu}
        training: {estimator: halves}
        search: {<<: [*gentle, *short], batch_size: 32}
        arms: [erm, *gentle_vrex, *irm, A2, A3-1x1]
        skip: *no_stages
        evaluation: {max_samples: 1000, penalty_samples: 256, curve_samples: 64}

  gpu:
    description: Colored MNIST at the paper's widths and rates, and H1″ on the anti-causal teacher. Sized for 15 minutes of one H100.
    seed: 11
    deviations:
      - Colored MNIST has 14×14 pixels, and gets 1,000 steps of 1,024 rows an environment. In small batches the squared penalty is mostly sampling variance.
      - Of the combinations, only A1+A2 is run; of the layer subsets, only the last hidden layer. ERM with tuned environment weights is not run.
      - H1″ is tested on 96 mechanisms drawn from a family, at width 32, with 300 steps and learning rates from 1e-3.
      - Equation 3, adaptation of the penalised models, CKA and domain decoding are not run.
    hypotheses:
      H1pp: *drawn
    defaults:
      replicates: {looks: [14, 17, 20]}
      skip: [joint, readaptation, probe]
      evaluation: {max_samples: 5000, penalty_samples: 5000, penalties: own, curve_points: 4}
    experiments:
      colored-mnist:
        trials: 24
        search: {steps: 1000, batch_size: 1024}
        arms: [erm, irmv1, *vrex, *irm, A2, A3-in, A3-out, A3-kernel, A3-all, A1+A2, A2@last, A3-all@last]
      teacher-adapters: {trials: 8}

  images:
    description: Convolutional networks on digits, and ResNet-18 on PACS. Sized for one H100.
    seed: 5
    deviations:
      - One convolutional network (4 layers of 32 channels), batch 128, 400 steps and 4 trials, with learning rates from 1e-3 and κ up to 1e7.
      - Three of the five digit domains. PACS at 64 pixels with ResNet-18. Both have too few replicates for verdicts.
    defaults:
      replicates: 12
      trials: 4
      search: {steps: 400, batch_size: 128, lr: {log_uniform: [1e-3, 1e-2]}, <<: *moderate}
      arms: [erm, irmv1, *moderate_vrex, *irm, A2, A3-in, A3-out, A3-kernel, A3-all, A3-1x1, A1+A2, A2@last]
      evaluation: {max_samples: 2000, penalty_samples: 2000, probe_samples: 64}
      probes: {samples: 64, folds: 2}
    experiments:
      colored-mnist-conv:
        network: &small_convnet {depth: 4, kernel: 3, channels: 32, width: 128, norm: none, activation: relu}
        data: {sweep_points: 11}
        extra_arms: [oracle]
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
        network: {name: resnet18, pretrained: timm/resnet18.a1_in1k, batch_norm: batch}
        search: {steps: 100, batch_size: 32, lr: {log_uniform: [1e-4, 1e-3]}}
        arms: [erm, irmv1, *moderate_vrex, *irm, A2, A3-1x1]
        adaptation: {joint: false}

  full:
    description: Every experiment of the paper's section 3, at its ranges, with every baseline. For a cluster.
    seed: 6
    deviations:
      - The paper gives no number of steps, trials or replicates. Natural images get 8 trials, batch 32 and learning rates up to 3e-4.
      - Colored MNIST with little label noise, tinted PACS and Terra Incognita are added. The last, MNIST-C and the variations of architecture and optimiser are secondary, so that the confirmatory family can reach significance.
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
        [mmrex, sil, groupdro, coral, mmd, mixup, dann, cdann, mldg, iga, fishr, sd, ib-erm, ib-irm,
         {name: A1+A2 balanced, mechanism: A1+A2, options: {balanced: true}}]
    experiments:
      teacher-anticausal: &mlp
        network: {depth: {choice: [2, 3, 4, 6]}, activation: {choice: [relu, elu]}}
        arms: &mlp_arms
          [erm, erm-tuned, oracle, irmv1, *vrex, *irm, A2, A3-in, A3-out, A3-kernel, A3-all,
           A1+A2, A1+A3-in, A1+A3-out, A1+A3-kernel, A1+A3-all, A2+A3-all, A2@first, A2@last, A3-all@first, A3-all@last]
      teacher-causal: *mlp
      teacher-adapters: {extra_arms: []}
      # Students with fewer and with far more weights than their teachers, which have one layer of 32 units.
      teacher-anticausal-under: {extends: teacher-anticausal, role: secondary, network: {width: 4}, arms: *mlp_arms}
      teacher-anticausal-over: {extends: teacher-anticausal, role: secondary, network: {width: 1024, depth: 4}, arms: *mlp_arms}
      teacher-causal-under: {extends: teacher-causal, role: secondary, network: {width: 4}, arms: *mlp_arms}
      teacher-causal-over: {extends: teacher-causal, role: secondary, network: {width: 1024, depth: 4}, arms: *mlp_arms}
      colored-mnist: {<<: *mlp, data: {sweep_points: 11}}
      background-mnist: {<<: *mlp, data: {sweep_points: 11}}
      colored-mnist-low-noise: *mlp
      colored-mnist-as-written:   # the paper's own λ and warm-up, and a constant learning rate
        <<: *mlp
        extends: colored-mnist
        role: secondary
        training: {calibration_batches: 0, lr_schedule: constant}
        search: {warmup_fraction: {uniform: [0.1, 0.9]}}
      colored-mnist-wide: {extends: colored-mnist, role: secondary, network: {width: {powers_of_two: [32, 1024]}}, arms: *mlp_arms}
      colored-mnist-full-batch: {<<: *mlp, extends: colored-mnist, role: secondary, search: {batch_size: full, steps: 501}}
      colored-mnist-sgd: {<<: *mlp, extends: colored-mnist, role: secondary, training: {optimizer: sgd, momentum: 0.9}}
      colored-mnist-linear-warmup: {<<: *mlp, extends: colored-mnist, role: secondary, training: {warmup: linear, calibration_batches: 0}}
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
      pacs-tinted: {arms: *mlp_arms}
      vlcs: {trials: 8}
      terra-incognita: {role: secondary, trials: 8}
      imagenet-c: {trials: 8}
      imagenet-r: {trials: 8}
