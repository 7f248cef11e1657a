"""Fit and score the Wisconsin breast cancer table, which scikit-learn ships."""

import time

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

from stagewise import GBMClassifier

data = load_breast_cancer()
diagnoses = data.target_names[data.target]
X, X_test, y, y_test = train_test_split(data.data, diagnoses, stratify=diagnoses, random_state=0)

print(f"Fitting {len(X)} biopsies with {X.shape[1]} measurements each. The first run also compiles the engine.")
for label in ("First fit", "Second fit"):
    start = time.perf_counter()
    model = GBMClassifier().fit(X, y)
    print(f"{label}: {time.perf_counter() - start:.3f} s, {model.n_iter_} rounds kept")

malignant = model.predict_proba(X_test)[:, 1]
print(f"\nOn {len(X_test)} other biopsies")
print(f"  accuracy {model.score(X_test, y_test):.3f}")
print(f"  ROC AUC  {roc_auc_score(y_test == 'malignant', malignant):.3f}")

print("\nLargest shares of the gain")
for column in np.argsort(-model.feature_importances_)[:5]:
    print(f"  {model.feature_importances_[column]:4.0%}  {data.feature_names[column]}")
