"""Does site correction invent a disease, or remove one? Two simulated sites recruit 80% and 20% patients.

python -m benchmarks.classification_sites [--cohorts 200] [--people 100]
"""

import argparse
from dataclasses import replace

import numpy as np

from bids_app.classification.classifier import decision_values, fit_classifiers
from bids_app.classification.features import BRON, SCHMITTER, VBM, Channel, FeatureSet, People, Preprocessing
from bids_app.classification.folds import make_folds
from bids_app.classification.metrics import performance
from bids_app.classification.scores import FoldScores
from bids_app.classification.validation import Problem, cross_validate

RECIPES = {"1": (1, SCHMITTER), "10": (10, SCHMITTER), "76": (76, BRON), "3,000": (3000, BRON), "vbm": (3000, VBM)}
SHARES = (0.8, 0.2)  # of patients, at each site
CHANGED_FEATURES, FRESH_PEOPLE = 100, 100


def simulate(
    people: int, features: int, preprocessing: Preprocessing, seed: int, disease: float = 0.0, site_sd: float = 1.0
) -> Problem:
    """Draw a cohort. Each site moves each feature by `site_sd`, and the disease moves some by `disease` SDs in all."""
    random, size = np.random.default_rng([seed, features]), people // len(SHARES)
    site = np.repeat(np.arange(len(SHARES)), size)
    ill = np.concatenate([np.arange(size) < round(share * size) for share in SHARES])
    values = random.normal(size=(len(site), features)) + site_sd * random.normal(size=(len(SHARES), features))[site]
    values[ill, :CHANGED_FEATURES] += disease / np.sqrt(min(features, CHANGED_FEATURES))
    names = site.astype(str)
    described = People(random.uniform(55, 85, len(site)), np.full(len(site), ""), names, names, ~ill)
    channels = {"gm": Channel([values.astype(np.float32)])}
    return Problem(FeatureSet("", "", preprocessing, channels, features), described, 2 * ill - 1)


def cross_validated_auc(problem: Problem, seed: int) -> float:
    folds = make_folds("repeated", (problem.signs > 0).astype(int), problem.people, seed, repeats=1)
    return performance(FoldScores.of(folds, cross_validate(problem, folds)["gm"], problem.signs), "repeated")["auc"]


def found_under_each_name(people: int, features: int, preprocessing: Preprocessing, seed: int) -> list[float]:
    """Return the share of the same fresh patients that a classifier finds under each site's name. Sites are alike."""
    disease = 2.0 if features < CHANGED_FEATURES else 6.0
    problem = simulate(people, features, preprocessing, seed, disease, site_sd=0.0)
    fresh = simulate(FRESH_PEOPLE, features, preprocessing, seed + 10**6, disease, site_sd=0.0)
    classifier, patients = (
        fit_classifiers(problem.features, [problem.training()])[0]["gm"],
        np.flatnonzero(fresh.signs > 0),
    )
    named = (replace(fresh.people, scanner=np.full(len(fresh.signs), name)) for name in np.unique(fresh.people.site))
    decisions = (decision_values(fresh.features, own, [(classifier, patients)])[0] for own in named)
    return [float(np.mean(classifier.log_odds(own) > 0)) for own in decisions]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=200)
    parser.add_argument("--people", type=int, default=100)
    arguments = parser.parse_args()
    seeds = range(arguments.cohorts)
    print("| Features | AUC with no disease | Its standard error | Patients found as of the first site | The second |")
    print("|---" * 5 + "|")
    for name, recipe in RECIPES.items():
        areas = [cross_validated_auc(simulate(arguments.people, *recipe, seed), seed) for seed in seeds]
        first, second = np.mean([found_under_each_name(arguments.people, *recipe, seed) for seed in seeds], axis=0)
        error = np.std(areas) / np.sqrt(len(areas))
        print(f"| {name} | {np.mean(areas):.3f} | {error:.3f} | {first:.0%} | {second:.0%} |", flush=True)


if __name__ == "__main__":
    main()
