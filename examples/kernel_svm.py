"""Classifies handwritten digits with a quantum kernel, and plots the kernel matrix to kernel_svm.png.

Needs scikit-learn and matplotlib.
"""

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC

from qdp_plugins.sklearn import QuantumKernel

QUBITS = 10

images, digits = load_digits(return_X_y=True)
train, test, train_digits, test_digits = train_test_split(
    images.astype(np.float32), digits, train_size=900, stratify=digits, random_state=0
)

model = Pipeline(
    [
        ("reduce", PCA(QUBITS, random_state=0)),
        ("scale", MinMaxScaler()),
        ("kernel", QuantumKernel("zz-feature-map", reps=1, entanglement="linear")),
        ("classify", SVC(kernel="precomputed", C=10)),
    ]
)
# alpha scales every angle. Too large, and all states are nearly orthogonal; too small, and all are alike.
search = GridSearchCV(model, {"kernel__alpha": [0.1, 0.3, 1.0, 2.0]}, cv=3).fit(train, train_digits)
for alpha, score in zip(search.cv_results_["param_kernel__alpha"], search.cv_results_["mean_test_score"]):
    print(f"alpha {alpha}: cross-validated accuracy {score:.3f}")
print(f"Accuracy on {len(test)} unseen digits: {search.score(test, test_digits):.3f}")

order = train_digits.argsort()
matrix = search.best_estimator_[:-1].transform(train)[np.ix_(order, order)]
middles = np.bincount(train_digits).cumsum() - np.bincount(train_digits) / 2

figure = Figure(figsize=(6, 5), layout="constrained")
axes = figure.subplots()
figure.colorbar(axes.imshow(matrix, vmin=0, vmax=1), label="Fidelity")
axes.set_xticks(middles, map(str, range(10)))
axes.set_yticks(middles, map(str, range(10)))
axes.set(title=f"Training images on {QUBITS} qubits", xlabel="Digit", ylabel="Digit")
figure.savefig("kernel_svm.png", dpi=120)
print("Wrote kernel_svm.png")
