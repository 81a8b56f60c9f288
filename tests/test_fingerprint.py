"""A fingerprint follows what a function computes, and nothing else."""

import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch

from ace_sbi._fingerprint import fingerprint, generators_of
from ace_sbi.simulators import SIR

SCRIPT = """
import collections, functools, itertools, logging, threading, types
import numpy as np, pandas as pd, torch
from scipy import stats

NOISE, TABLE = 0.1, pd.DataFrame({"dose": [1.5, 2.5], "arm": ["a", "b"]})
config = {"rate": 3, "calls": 0, "unused": 100}
options = types.SimpleNamespace(shift=4, workers=200)
rng, jitter, tickets = np.random.default_rng(), stats.norm(0, 5), itertools.count()
calls, history, cache, tally = 0, collections.defaultdict(list), {}, np.zeros(2)
lock, kinds = threading.Lock(), {"fast", "slow", "odd"}
choice = torch.distributions.Categorical(torch.tensor([0.25, 0.75]))

@functools.lru_cache
def helper(n):
    return n * 6 if n < 1 else helper(n - 1)

class Model(torch.nn.Module):
    power = 7

    def __init__(self):
        super().__init__()
        self.weight, self.count, self.seen = torch.nn.Parameter(torch.tensor(8.0)), 0, []
        self.depth = 14

    def set_depth(self, depth):
        self.depth = depth

    @functools.cached_property
    def grid(self):
        return np.arange(9)

    def forward(self, x):
        self.count += 1
        self.seen.append(x)
        self.last = x
        return x**self.power * self.weight.item() + self.grid.sum() + self.depth

def make(offset):
    model, count = Model(), 0

    @torch.no_grad()
    def inner(x, log, scale, gain=10):
        '''First words.'''
        global calls
        nonlocal count
        with lock:
            calls, count = calls + 1, count + 1
        config["calls"] += 1
        history["x"].append(next(tickets))
        cache[x] = tally[0] = x
        log.append(x)
        logging.getLogger("f").debug("%s", choice.logits)
        noise = NOISE * rng.normal() + jitter.rvs() + choice.sample() + ("fast" in kinds)
        terms = [helper(i) + TABLE["dose"].sum() for i in range(config["rate"])]
        return model(x) + sum(terms) + noise + options.shift + offset * scale * gain + 11

    return inner

f = functools.partial(make(12), log=[], scale=13)
"""


def define(script):
    names = {"__name__": "__main__"}
    exec(script, names)
    return names["f"]


@pytest.mark.parametrize(
    "old",
    [
        *("0.1", "2.5", '"rate": 3', "shift=4", "(0, 5", "* 6", "= 7", "8.0", "(9", "gain=10"),
        *("+ 11", "(12", "=13", "= 14", "0.75"),
    ],
)
def test_any_change_to_the_result_is_noticed(old):
    assert SCRIPT.count(old) == 1
    assert fingerprint(define(SCRIPT.replace(old, old + "1"))) != fingerprint(define(SCRIPT))


def test_calls_comments_and_unread_settings_change_nothing():
    f = define(SCRIPT)
    before = fingerprint(f)
    f(1.0), f(2.0)
    assert fingerprint(f) == before
    edited = "# A comment.\n" + SCRIPT.replace("First", "Other").replace("00", "01")
    assert fingerprint(define(edited)) == before


def test_another_process_agrees():
    program = f"{SCRIPT}\nfrom ace_sbi._fingerprint import fingerprint\nprint(fingerprint(f))"
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert printed.strip() == fingerprint(define(SCRIPT))


def test_compiled_functions_and_libraries_objects():
    simulator = SIR()
    others = np.sin, np.cos, torch.sin, torch.cos, np.linalg.norm, partial(torch.add, other=1)
    others += partial(torch.add, other=2), np.vectorize(lambda x: 1), np.vectorize(lambda x: 2)
    prints = [fingerprint(f) for f in (simulator, *others)]
    assert len(set(prints)) == len(prints)
    simulator.exact_posterior(simulator([0.5, 0.1]))
    assert fingerprint(simulator) == prints[0]


def test_generators_are_found():
    f = define(SCRIPT)
    assert f.func.__wrapped__.__globals__["rng"] in generators_of(f)
