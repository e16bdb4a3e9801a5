from sklearn.ensemble import HistGradientBoostingClassifier

from girm.extend import estimator, register

search = {"learning_rate": {"log_uniform": [0.03, 0.3]}, "max_depth": {"choice": [2, 3, 4]}}
register("boosting")(estimator(HistGradientBoostingClassifier(max_iter=30), search=search))
