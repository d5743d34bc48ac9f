"""The least equal-opportunity gap that any post-processor could leave on a simulated table.

A group's true-positive rates, over all rules, randomised ones included, form a convex set. Its
corners are the rules that answer the largest weighted likelihood. A linear programme mixes the
corners found so far, and its prices name the next ones, until none would help.
"""

import numpy as np
from scipy.optimize import linprog
from sklearn.linear_model import LogisticRegression


def least_gap(scores, labels, groups, accuracy):
    """At this accuracy or more. Fitted and judged on the same rows, so free of held-out noise."""
    classes, members = scores.shape[1], [groups == g for g in range(groups.max() + 1)]
    sizes = np.array([np.bincount(labels[rows], minlength=classes) for rows in members])
    # The simulator's noise is normal, so this model of each group's posterior is the true one.
    logits = [np.log(scores[rows]) - np.log(scores[rows, :1]) for rows in members]
    likelihoods = [
        LogisticRegression(C=np.inf).fit(x, labels[rows]).predict_proba(x) / n
        for x, rows, n in zip(logits, members, sizes, strict=True)
    ]

    def corner(group, weights):
        """A weight below 0 makes the rule miss that class on purpose."""
        own, rates = labels[members[group]], np.zeros(sizes.shape)
        right = (likelihoods[group] * weights).argmax(1) == own
        rates[group] = np.bincount(own, right, classes) / sizes[group]
        return group, rates.ravel()

    shares, each = (sizes / sizes.sum()).ravel(), np.tile(np.eye(classes), (len(members), 1))
    corners = [corner(group, n) for group, n in enumerate(sizes)]
    while True:
        owners, rates = map(np.array, zip(*corners, strict=True))
        # Variables: each corner's part in its group's mix; each class's highest and lowest rate.
        found = linprog(
            np.r_[np.zeros(len(rates)), np.repeat([1, -1], classes) / classes],
            np.block(
                [
                    [rates.T, -each, 0 * each],
                    [-rates.T, 0 * each, each],
                    [-rates @ shares, np.zeros(2 * classes)],
                ]
            ),
            np.r_[np.zeros(2 * sizes.size), -accuracy],
            np.c_[np.eye(len(members))[owners].T, np.zeros((len(members), 2 * classes))],
            np.ones(len(members)),
        )
        above, below, cost = np.split(found.ineqlin.marginals, [sizes.size, 2 * sizes.size])
        prices = above - below - cost * shares
        fresh = [corner(*pair) for pair in enumerate(prices.reshape(sizes.shape))]
        gain = sum(max(0, prices @ new + found.eqlin.marginals[group]) for group, new in fresh)
        if gain < 1e-4:
            return found.fun - gain
        corners += fresh
