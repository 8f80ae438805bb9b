"""Fit the selector and the structure classifier to the records of selector_data.py."""

import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from symdis.ensemble.network import Network
from symdis.ensemble.structure import summarize_partitions

SELECTOR = SimpleNamespace(n_members=8, n_units=12, n_steps=400, batch_size=48, weight_decay=0.01, dropout=0.25)
STRUCTURE = SimpleNamespace(n_members=6, n_units=16, n_steps=1200, batch_size=256, weight_decay=1e-3, dropout=0.3)
LEARNING_RATE = 0.01
ADAM_DECAYS = (0.9, 0.99)
TARGET_TEMPERATURE = 0.05  # the selector learns the softmax of the true ARIs divided by this
SHARPNESS = 1.5  # multiplies the fitted scores, which regularization flattens
GENERATED_WEIGHT = 0.08  # of a generated table with clusters in the test for structure, relative to a real one
MIN_SCALE = 1e-3
STORED_DIGITS = 4


def standardize_frame(frame):
    """Return a `Network` without weights that standardizes the columns of `frame`, and their standardized values."""
    scaler = Network(list(frame), frame.mean().to_numpy(float), frame.std().to_numpy(float) + MIN_SCALE, *[None] * 5)
    return scaler, scaler.standardize_inputs(frame).astype(np.float32)


def fit_network(scaler, draw_batch, settings):
    """Return the average of `settings.n_members` networks, which is one network with all their units.

    `draw_batch(rng)` returns standardized inputs, and a function from their outputs to the gradient of the loss.
    """
    n_inputs = len(scaler.input_names)
    members = [fit_member(n_inputs, draw_batch, settings, seed) for seed in range(settings.n_members)]
    linear, hidden, biases, output, bias = zip(*members, strict=True)
    weights = np.mean(linear, axis=0), np.vstack(hidden), np.hstack(biases), np.hstack(output) / len(members)
    return Network(*scaler[:3], *weights, float(np.mean(bias)))


def fit_member(n_inputs, draw_batch, settings, seed):
    """Run Adam with weight decay, input dropout and a learning rate that falls linearly."""
    rng = np.random.default_rng(seed)
    n_units, decay = settings.n_units, settings.weight_decay
    hidden, output = rng.normal(0, n_inputs**-0.5, (n_units, n_inputs)), rng.normal(0, n_units**-0.5, n_units)
    initial_values = np.zeros(n_inputs), hidden, np.zeros(n_units), output, np.zeros(1)
    linear, hidden, biases, output, bias = parameters = [values.astype(np.float32) for values in initial_values]
    moments = [np.zeros((2, *parameter.shape), np.float32) for parameter in parameters]
    for step in range(1, settings.n_steps + 1):
        inputs, compute_gradient = draw_batch(rng)
        mask = ((rng.random(n_inputs) > settings.dropout) / (1 - settings.dropout)).astype(np.float32)
        activations = np.maximum(inputs @ (hidden * mask).T + biases, 0)
        output_gradient = compute_gradient(inputs @ (linear * mask) + activations @ output + bias).astype(np.float32)
        hidden_gradient = output_gradient[:, None] * output * (activations > 0)
        gradients = [
            output_gradient @ inputs * mask + decay * linear,
            hidden_gradient.T @ inputs * mask + decay * hidden,
            hidden_gradient.sum(axis=0),
            output_gradient @ activations + decay * output,
            output_gradient.sum(keepdims=True),
        ]
        rate = LEARNING_RATE * (1 - step / settings.n_steps)
        first_decay, second_decay = ADAM_DECAYS
        for parameter, (first, second), gradient in zip(parameters, moments, gradients, strict=True):
            first += (1 - first_decay) * (gradient - first)
            second += (1 - second_decay) * (gradient**2 - second)
            parameter -= rate * first / (1 - first_decay**step) / (np.sqrt(second / (1 - second_decay**step)) + 1e-8)
    return parameters


def fit_selector(records):
    """Minimize, within each table, the cross-entropy between the softmax of the scores and that of the true ARIs."""
    tables = [record for record in records if record.group != "null"]
    candidate_sets = [candidates for record in tables for candidates in (record.given, record.open)]
    scaler, inputs = standardize_frame(pd.concat(candidates.inputs for candidates in candidate_sets))
    sizes = np.array([len(candidates.true_aris) for candidates in candidate_sets])
    set_inputs = np.split(inputs, np.cumsum(sizes)[:-1])
    targets = [softmax(candidates.true_aris / TARGET_TEMPERATURE) for candidates in candidate_sets]
    is_generated = np.repeat([record.group == "generated" for record in tables], 2)
    probabilities = 1 / (2 * np.where(is_generated, is_generated.sum(), (~is_generated).sum()))  # half for each kind

    def draw_batch(rng):
        indices = rng.choice(len(sizes), SELECTOR.batch_size, p=probabilities)
        batch_sizes = sizes[indices]
        starts = np.cumsum(batch_sizes) - batch_sizes

        def compute_gradient(scores):
            weights = np.exp(scores - np.repeat(np.maximum.reduceat(scores, starts), batch_sizes))
            weights /= np.repeat(np.add.reduceat(weights, starts), batch_sizes)
            return (weights - np.concatenate([targets[index] for index in indices])) / len(indices)

        return np.vstack([set_inputs[index] for index in indices]), compute_gradient

    network = fit_network(scaler, draw_batch, SELECTOR)
    return network._replace(
        linear_weights=SHARPNESS * network.linear_weights, output_weights=SHARPNESS * network.output_weights
    )


def weigh_candidates(selector, candidates):
    return softmax(selector.predict(dict(zip(candidates.inputs, candidates.inputs.to_numpy().T, strict=True))))


def list_structure_samples(record, selector):
    """Return the classifier's inputs with and without n_clusters, and the true ARI of each consensus partition."""
    samples = []
    for candidates in (record.given, record.open):
        weights = weigh_candidates(selector, candidates)
        consensus = SimpleNamespace(
            is_selecting_n_clusters=candidates is record.open,
            statistics={name: candidates.inputs[name].to_numpy() for name in candidates.statistic_names},
            weights=weights,
        )
        description = {"name": record.name, "group": record.group, "family": record.family}
        description["ari"] = candidates.true_aris[(candidates.ari_matrix @ weights).argmax()]
        samples.append(description | summarize_partitions(consensus) | record.table_inputs)
    return samples


def fit_structure_classifier(samples):
    """Fit a logistic model. A table with classes counts by the ARI that calling it structureless would lose."""
    scaler, inputs = standardize_frame(samples.drop(columns=["name", "group", "family", "ari"]))
    is_null = (samples["group"] == "null").to_numpy()
    weights = np.where(
        is_null, 1, samples["ari"].clip(0) * np.where(samples["group"] == "generated", GENERATED_WEIGHT, 1)
    )
    probabilities = weights / np.where(is_null, weights[is_null].sum(), weights[~is_null].sum()) / 2

    def draw_batch(rng):
        indices = rng.choice(len(inputs), STRUCTURE.batch_size, p=probabilities)
        return inputs[indices], lambda log_odds: (expit(log_odds) - ~is_null[indices]) / len(indices)

    return fit_network(scaler, draw_batch, STRUCTURE)


def write_network(network, path):
    def round_array(values):
        return np.vectorize(lambda value: float(f"{value:.{STORED_DIGITS}g}"))(values).tolist()

    stored = {"input_names": network.input_names}
    stored |= {field: round_array(getattr(network, field)) for field in Network._fields[1:]}
    lines = (f"{json.dumps(field)}: {json.dumps(value, separators=(',', ':'))}" for field, value in stored.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
