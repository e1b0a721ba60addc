"""Feature selection by a genetic algorithm."""

from dataclasses import dataclass

import numpy as np
from pydantic import Field

from plantflow.features.selection.base import FeatureTransformer, SelectionData, Selector
from plantflow.runtime.registry import register

_MAX_IMAGE_COUNT = 1500
_NEIGHBOR_COUNT = 5


@dataclass(frozen=True, eq=False)
class Individual:
    genes: np.ndarray
    distances: np.ndarray  # squared, between the images of the two folds
    error: float


class FitnessEvaluator:
    """The two-fold cross-validated error of a 5-nearest-neighbors classifier, split by group."""

    def __init__(self, features: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> None:
        # Groups are sorted by class and assigned to the two folds alternately.
        _, first_indices, group_indices = np.unique(groups, return_index=True, return_inverse=True)
        group_ranks = np.argsort(np.argsort(labels[first_indices], kind="stable"))
        is_second_fold = (group_ranks % 2 == 1)[group_indices]
        self.fold_features = [
            np.ascontiguousarray(features[mask].T) for mask in (~is_second_fold, is_second_fold)
        ]
        self.labels = labels[~is_second_fold], labels[is_second_fold]
        self.indicators = [
            np.eye(labels.max() + 1, dtype=np.float32)[fold_labels] for fold_labels in self.labels
        ]
        shape = len(self.labels[0]), len(self.labels[1])
        self.empty_individual = Individual(
            np.zeros(features.shape[1], bool), np.zeros(shape, np.float32), 1
        )

    def evaluate_genes(self, genes: np.ndarray, *parents: Individual) -> Individual:
        """Compute the error of the feature mask `genes`.

        The distances are those of the most similar parent, updated for the genes that differ.
        """
        base = min(
            (*parents, self.empty_individual),
            key=lambda parent: np.count_nonzero(parent.genes ^ genes),
        )
        changed_indices = np.flatnonzero(base.genes ^ genes)
        signs = np.where(genes[changed_indices], 1, -1).astype(np.float32)
        first, second = (features[changed_indices] for features in self.fold_features)
        distances = (first * (-2 * signs[:, None])).T @ second
        distances += base.distances
        distances += (signs @ first**2)[:, None]
        distances += signs @ second**2
        error_count = self._count_errors(distances, 0)
        error_count += self._count_errors(np.ascontiguousarray(distances.T), 1)
        return Individual(genes, distances, error_count / sum(distances.shape))

    def _count_errors(self, distances: np.ndarray, fold_index: int) -> int:
        kth = min(_NEIGHBOR_COUNT, distances.shape[1]) - 1
        is_neighbor = distances <= np.partition(distances, kth, axis=1)[:, kth, None]
        votes = is_neighbor.astype(np.float32) @ self.indicators[1 - fold_index]
        return int(np.count_nonzero(votes.argmax(axis=1) != self.labels[fold_index]))


@register
class Genetic(Selector):
    """Evolves feature subsets to minimize the error of a 5-nearest-neighbors classifier.

    It uses roulette-wheel selection and single-point crossover. A feature of the best subset is
    selected if its frequency in the last population is at least the harmonic mean of those
    frequencies.
    """

    name = "genetic"
    population: int = Field(20, ge=2, description="The number of individuals per generation.")
    generations: int = Field(500, ge=1, description="The number of generations.")
    crossover: float = Field(0.8, ge=0, le=1, description="The crossover probability.")
    mutation: float = Field(0.01, ge=0, le=1, description="The mutation probability per gene.")
    pressure: float = Field(5, ge=0, description="The selection pressure toward a low error.")

    def select_features(
        self, transformer: FeatureTransformer, data: SelectionData
    ) -> FeatureTransformer:
        rng = np.random.default_rng(data.seed)
        indices = rng.permutation(len(data.targets))[:_MAX_IMAGE_COUNT]
        evaluator = FitnessEvaluator(
            transformer.transform(data.features[indices]),
            data.targets[indices],
            data.groups[indices],
        )
        population = [
            evaluator.evaluate_genes(genes)
            for genes in rng.random((self.population, len(transformer.columns))) < 0.5
        ]
        for _ in range(self.generations):
            # Offspring come first, so that they win ties and the population can drift.
            offspring = self._create_offspring(population, evaluator, rng)
            population = sorted(offspring + population, key=lambda individual: individual.error)
            del population[self.population :]
        frequencies = np.mean([individual.genes for individual in population], axis=0)
        best_genes = population[0].genes
        if not best_genes.any():
            return transformer
        harmonic_mean = best_genes.sum() / (1 / frequencies[best_genes]).sum()
        return transformer.select_columns(best_genes & (frequencies >= harmonic_mean - 1e-9))

    def _create_offspring(
        self, population: list[Individual], evaluator: FitnessEvaluator, rng: np.random.Generator
    ) -> list[Individual]:
        errors = np.array([individual.error for individual in population])
        fitness = np.exp(-self.pressure * errors / max(errors.max(), 1e-9))
        gene_count, offspring = len(population[0].genes), []
        pairs = rng.choice(len(population), (len(population) // 2, 2), p=fitness / fitness.sum())
        for pair in pairs:
            parents = population[pair[0]], population[pair[1]]
            crossover_point = (
                rng.integers(gene_count) if rng.random() < self.crossover else gene_count
            )
            for first, second in (parents, parents[::-1]):
                genes = np.concatenate(
                    [first.genes[:crossover_point], second.genes[crossover_point:]]
                )
                genes ^= rng.random(gene_count) < self.mutation
                offspring.append(evaluator.evaluate_genes(genes, *parents))
        return offspring
