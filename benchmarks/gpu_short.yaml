# A rehearsal of the profile `gpu` that a CPU can run: girm run benchmarks/gpu_short.yaml
version: 1
title: A rehearsal of the profile gpu

hypotheses:
  H1: {question: "Does G-IRM with its best mechanism beat IRM?", test: paired, baseline: A1, strategy: S1}
  H1p: {question: "Does G-IRM with its best mechanism beat ERM?", test: paired, baseline: erm, strategy: S3a}
  H1pp:
    question: Do better adapters make better regularisers?
    test: correlation
    strategy: S1
    arms: [drawn]
    outcome: {over: unseen}

defaults:
  replicates: 2
  stratified: true
  network: {name: mlp, depth: 2, activation: relu, width: {powers_of_two: [32, 256]}}
  training: {lr_schedule: cosine, estimator: squared, warmup: step, calibration_batches: 16}
  search:
    <<: &penalty
      penalty_weight: {log_uniform: [1e0, 1e10]}
      warmup_fraction: {log_uniform: [0.03, 0.85]}
    lr: {log_uniform: [1e-5, 1e-2]}
    weight_decay: {log_uniform: [1e-6, 1e-2]}
    batch_size: 256
  skip: [joint, readaptation, probe]
  evaluation: {max_samples: 5000, penalty_samples: 5000, penalties: own, curve_points: 4}
  adaptation: {samples: 128, steps: 10, learning_rates: [1e-3, 1e-2, 1e-1], validation_samples: 1000}

profiles:
  gpu-short:
    description: The arms and stages of `gpu`, short enough for a CPU. Too small for verdicts.
    seed: 12
    deviations:
      - Those of `gpu`, with two replicates of a few short trials, and 6 drawn mechanisms. It tests the harness, not the hypotheses.
    experiments:
      colored-mnist:
        data: {name: colored_mnist, train: [0.8, 0.9], test: [0.1], label_noise: 0.25, size: 14}
        trials: 4
        search: {steps: 40}
        arms:
          [erm, irmv1, {method: vrex, search: *penalty}, {mechanism: A1, role: baseline},
           A2, A3-in, A3-out, A3-kernel, A3-all, A1+A2, A2@last, A3-all@last]
      teacher-adapters:
        data:
          name: teacher_anticausal
          train: [0.95, 0.8]
          test: [0.1, 0.5]
          samples: 4000
          features: 16
          label_code_noise: 0.9
          context_code_noise: 0.2
        trials: 3
        network: {width: 32}
        search: {steps: 300, lr: {log_uniform: [1e-3, 1e-2]}}
        adaptation: {samples: 32}
        arms:
          - erm
          - name: drawn
            role: secondary
            search: {penalty_weight: {choice: [1e3, 1e5, 1e7]}, warmup_fraction: {log_uniform: [0.03, 0.7]}}
            family:
              size: 6
              kinds:
                A2-scale: {choice: [0.125, 0.25, 0.5, 1]}
                A2-shift: {choice: [0.125, 0.25, 0.5, 1]}
                lora: {powers_of_two: [1, 16]}
              layers: [first, last, all]
