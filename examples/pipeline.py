"""A scikit-learn pipeline that knows nothing of otelprof. To find its slow step:

otelprof run -o run.otlp --functions '.,sklearn.*.fit,sklearn.*.fit_transform' examples/pipeline.py
"""

from sklearn.datasets import make_classification
from sklearn.decomposition import PCA
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


def train(features, labels):
    pipeline = make_pipeline(StandardScaler(), PCA(10), GradientBoostingClassifier(random_state=0))
    return pipeline.fit(features, labels)


def main():
    features, labels = make_classification(2000, 40, n_informative=10, random_state=0)
    features, held_features, labels, held_labels = train_test_split(features, labels, random_state=0)
    return train(features, labels).score(held_features, held_labels)


if __name__ == "__main__":
    print(f"accuracy: {main():.2f}")
