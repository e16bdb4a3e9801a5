# DomainBed's own train.py, unedited. Put its folder `domainbed` beside this file, and install what it imports.
# Its data set Debug28 is random noise, so this tests the wiring and must find nothing. For real data, change
# --dataset, add --data_dir, and raise --steps.
version: 1
title: Does V-REx beat ERM in DomainBed?

hypotheses:
  Main: {arms: [VREx], baseline: ERM}

profiles:
  main:
    seed: 1
    experiments:
      debug:
        script:
          command: >-
            python -m domainbed.scripts.train --algorithm {arm} --dataset Debug28 --test_envs 2
            --seed {seed} --trial_seed {seed} --output_dir {out} --steps 4 --skip_model_save
            --hparams '{"lr": {lr}, "batch_size": 4, "vrex_penalty_anneal_iters": 2}'
          sources: [domainbed/*.py, domainbed/lib/*.py, domainbed/scripts/train.py]
          results: results.jsonl
          select: {maximise: [env0_out_acc, env1_out_acc]}   # DomainBed's training-domain selection
          outcome: {maximise: env2_in_acc}
        arms: [ERM, VREx]
        replicates: 10
        trials: 1
        search:
          lr: {log_uniform: [1e-4, 1e-2]}
