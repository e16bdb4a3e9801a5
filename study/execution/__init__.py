"""Turns a plan into records: units of work, the workers that run them, and resuming.

Only these functions know how an experiment's runs are made. The rest hands out tasks and stores records.

inputs.freeze_inputs       fetches an experiment's data and weights, and says what the lock holds of them
checks.check_experiment    refuses, before any training, an experiment that could not be finished
stacking.stack_experiment  chooses which of its runs are trained together
stacking.costs_of          weighs its runs, for the progress bar and the number of workers
Workspace.prepare          loads a replicate's data, and holds it to the lock
search.run_unit            runs a unit's wanted runs, and gives their records
followup.run_followup      does what follows a replicate's runs
estimate.estimate          predicts its time
"""
