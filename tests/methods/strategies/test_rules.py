"""Each rule against a slow reference, written from its formula in float64, over 50 steps."""

import copy
import math

import pytest
import torch
from scipy.special import erfi

from sequoia.experiments import Monitor
from sequoia.methods import PPO, PQN
from sequoia.methods.networks.policy import Minibatch, Samples
from sequoia.settings import TaskIncrementalRLSetting
from tests.helpers import small
from tests.methods.strategies.runs import strategy

STEPS, ROWS, LR, WIDTH, TASKS = 50, 16, 0.01, 6, 2
ACTOR, CRITIC = ([f"{body}.layers.{at}" for at in (0, 2)] for body in ("actor", "critic"))
HEAD, VALUE = "action_head.logits.linear", "value_head.linear"


class Configured(Exception):
    pass


class Stop(Monitor):
    def on_start(self, train_steps):
        raise Configured


def linear(weights, name, x):
    return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)


def hidden(weights, names, x):
    outputs = []
    for name in names:
        outputs.append(x := linear(weights, name, x).tanh())
    return outputs


class Pair:
    """Our learner with a strategy, and beside it plain weights that Adam moves by hand."""

    def __init__(self, name, learner=PPO, **options):
        self.strategy = strategy(name, **options)
        shared = {"hidden": (WIDTH, WIDTH), "activation": "tanh", "norm": "none", "minibatches": 1}
        shared |= {"optimizer": "adam", "eps": 1e-5, "max_grad_norm": 0.5}
        method = learner(**shared, strategies=[self.strategy])
        setting = small(TaskIncrementalRLSetting, nb_tasks=TASKS, train_steps_per_task=400)
        with pytest.raises(Configured):
            setting.apply(method, monitors=[Stop()])
        self.stack, self.learner = method.agent.strategies, method.agent.learner
        self.stack.begin_task()
        self.random, self.data = copy.deepcopy(self.strategy.random), torch.Generator()
        self.weights = self.ours()
        self.first = dict(self.weights)
        self.forget()

    def ours(self):
        named = self.learner.model.named_parameters()
        return {name: each.detach().double() for name, each in named if each.requires_grad}

    def forget(self):
        self.means, self.squares, self.counts = (
            {name: torch.zeros_like(each) for name, each in self.weights.items()} for _ in range(3)
        )

    def draw(self):
        self.x = torch.randn(ROWS, 4, generator=self.data).double()
        return Samples((self.x.float(),))

    def loss_of(self, logits, values):
        wanted = (self.x[:, 0] > 0).long()
        loss = -logits.log_softmax(1)[range(ROWS), wanted].mean()
        return loss if values is None else loss + (values - self.x[:, 1]).square().mean()

    def logits(self, weights, x):
        return linear(weights, HEAD, hidden(weights, ACTOR, x)[-1])

    def step(self, penalty=lambda weights: 0, edit=lambda gradient: gradient):
        """Take our step, and work out the reference's `gradient` and `change`."""
        rows, model = self.draw(), self.learner.model
        has_critic = hasattr(model, "critic")
        ours = model.value(rows.inputs, None) if has_critic else None
        loss = self.loss_of(self.learner.policy(rows).logits, ours).float()
        self.stack.descend(loss, [torch.tensor(LR)], Minibatch(rows.inputs))

        own = {name: each.clone().requires_grad_() for name, each in self.weights.items()}
        values = linear(own, VALUE, hidden(own, CRITIC, self.x)[-1])[:, 0] if has_critic else None
        self.loss = self.loss_of(self.logits(own, self.x), values)
        parts = torch.autograd.grad(
            self.loss + penalty(own), list(own.values()), materialize_grads=True
        )
        gradient = edit(dict(zip(own, parts, strict=True)))
        norm = math.sqrt(sum(each.square().sum() for each in gradient.values()))
        self.gradient = {n: each * min(1, 0.5 / (norm + 1e-6)) for n, each in gradient.items()}
        self.change = {}
        for name, each in self.gradient.items():
            self.counts[name] += 1
            self.means[name] = 0.9 * self.means[name] + 0.1 * each
            self.squares[name] = 0.999 * self.squares[name] + 0.001 * each**2
            mean = self.means[name] / (1 - 0.9 ** self.counts[name])
            square = self.squares[name] / (1 - 0.999 ** self.counts[name])
            self.change[name] = -LR * mean / (square.sqrt() + 1e-5)

    def apply(self, share=lambda name: 1):
        self.weights = {n: each + share(n) * self.change[n] for n, each in self.weights.items()}

    def next_task(self):
        self.stack.end_task()
        self.stack.begin_task()

    def assert_alike(self, atol=2e-5):
        torch.testing.assert_close(self.ours(), self.weights, atol=atol, rtol=1e-4)
        moved = max((self.weights[name] - each).abs().max() for name, each in self.first.items())
        assert moved > 100 * atol


def test_parseval():
    def penalty(weights):
        total = 0
        for name in ACTOR + CRITIC:
            for i, row in enumerate(weights[f"{name}.weight"]):
                for j, other in enumerate(weights[f"{name}.weight"]):
                    total = total + (row @ other - 2 * (i == j)) ** 2
        return 1e-4 * (64 / WIDTH) ** 2 * total

    pair = Pair("parseval", strength=1e-4)
    for _ in range(STEPS):
        pair.step(penalty)
        pair.apply()
    pair.assert_alike()


def test_weight_clip():
    pair = Pair("weight_clip", kappa=1.2)
    for _ in range(STEPS):
        pair.step()
        pair.apply()
        for name, each in pair.weights.items():
            bound = 1.2 / math.sqrt(4 if ".layers.0" in name else WIDTH)
            pair.weights[name] = each.clamp(-bound, bound)
    pair.assert_alike()


def test_trac():
    pair = Pair("trac", first_scale=1e-3)
    betas = [1 - 10.0**-power for power in range(1, 7)]
    variances, sums, scales = [0.0] * 6, [1e-8] * 6, [0.0] * 6
    for _ in range(STEPS):
        pair.step()
        before = max(sum(scales), 0) + 1e-8
        way = {name: (pair.weights[name] - each) / before for name, each in pair.first.items()}
        slope = sum((way[name] * each).sum().item() for name, each in pair.gradient.items())
        for at, beta in enumerate(betas):
            variances[at], sums[at] = beta**2 * variances[at] + slope**2, beta * sums[at] - slope
            ratio = sums[at] / (math.sqrt(2 * variances[at]) + 1e-8)
            scales[at] = 1e-3 * erfi(ratio) / erfi(1 / math.sqrt(2))
        scale = max(sum(scales), 0)
        pair.weights = {
            n: each + scale * (way[n] + pair.change[n]) for n, each in pair.first.items()
        }
    assert pair.strategy.tuned.item() == pytest.approx(scale, rel=1e-2)
    pair.assert_alike(atol=1e-3)


def test_tracs_erfi_is_scipys():
    trac = Pair("trac").strategy
    x = torch.tensor([-7, -2.5, 0, 1e-9, 0.5**0.5, 4.5, 7], dtype=torch.float64)
    expected = erfi(x.numpy()) * math.sqrt(math.pi) / 2
    assert trac._erfi(x).numpy() == pytest.approx(expected, rel=1e-11)


def test_upgd():
    pair = Pair("upgd", noise=0.3, weight_decay=0.2, decay=0.9)
    utilities = dict.fromkeys(pair.weights, 0)
    for count in range(1, STEPS + 1):
        pair.step()
        for name, each in pair.weights.items():
            utilities[name] = 0.9 * utilities[name] - 0.1 * pair.gradient[name] * each
        largest = max(each.max() for each in utilities.values())
        sizes = [each.numel() for each in pair.weights.values()]
        noises = pair.random.normal(sum(sizes)).split(sizes)
        for (name, each), noise in zip(dict(pair.weights).items(), noises, strict=True):
            shield = (utilities[name] / (1 - 0.9**count) / largest).sigmoid()
            direction = -pair.change[name] / LR + 0.3 * noise.view_as(each)
            pair.weights[name] = (1 - LR * 0.2) * each - 2 * LR * direction * (1 - shield)
    pair.assert_alike()


def test_continual_backprop():
    pair = Pair("cbp", strength=0.25, maturity=3, decay=0.9)
    readers = dict(zip(ACTOR + CRITIC, [ACTOR[1], HEAD, CRITIC[1], VALUE], strict=True))
    ages, utilities, means = ({name: [0.0] * WIDTH for name in readers} for _ in range(3))
    owed, replaced = dict.fromkeys(readers, 0.0), 0

    def replace(name, where, value):
        pair.weights[name][where] = value
        for state in (pair.means, pair.squares, pair.counts):
            state[name][where] = 0

    for _ in range(STEPS):
        pair.step()
        pair.apply()
        weights, chosen = pair.weights, {}
        outputs = hidden(weights, ACTOR, pair.x) + hidden(weights, CRITIC, pair.x)
        for (name, reader), output in zip(readers.items(), outputs, strict=True):
            for unit in range(WIDTH):
                outgoing = weights[f"{reader}.weight"][:, unit].abs().mean()
                use = output[:, unit].abs().mean() * outgoing
                ages[name][unit] += 1
                utilities[name][unit] = 0.9 * utilities[name][unit] + 0.1 * use
                means[name][unit] = 0.9 * means[name][unit] + 0.1 * output[:, unit].mean()
            mature = [unit for unit in range(WIDTH) if ages[name][unit] > 3]
            due, owed[name] = divmod(owed[name] + 0.25 * len(mature), 1)
            ranked = sorted((utilities[name][u] / (1 - 0.9 ** ages[name][u]), u) for u in mature)
            chosen[name] = [unit for _, unit in ranked[: int(due)]]
        for name, reader in readers.items():
            first = pair.first[f"{name}.weight"]
            drawn = (2 * pair.random.uniform(2, first.shape[1]) - 1) * (
                3 * first.square().mean()
            ) ** 0.5
            for unit, new in zip(chosen[name], drawn, strict=False):
                mean = means[name][unit] / (1 - 0.9 ** ages[name][unit])
                weights[f"{reader}.bias"] += weights[f"{reader}.weight"][:, unit] * mean
                replace(f"{name}.weight", unit, new)
                replace(f"{name}.bias", unit, 0)
                replace(f"{reader}.weight", (slice(None), unit), 0)
                ages[name][unit] = utilities[name][unit] = means[name][unit] = 0
                replaced += 1
    assert replaced > STEPS
    pair.assert_alike()


@pytest.mark.parametrize("learner", [PPO, PQN])
def test_c_chain(learner):
    pair = Pair("c_chain", learner, strength=3)
    others = torch.randn(STEPS, ROWS, 4, generator=torch.Generator().manual_seed(1))
    drawn = iter(others)
    pair.learner.draw_samples = lambda count, random: Samples((next(drawn),))
    previous, weight, losses, churns, weights = pair.weights, 1.0, [], [], set()
    for step, x in enumerate(others.double()):

        def penalty(own, x=x, previous=previous, weight=weight):
            old, new = pair.logits(previous, x), pair.logits(own, x)
            cross_entropy = -(old.softmax(1) * new.log_softmax(1)).sum(1).mean()
            churns.append(cross_entropy if learner is PPO else (new - old).square().mean())
            return weight * churns[-1]

        pair.step(penalty)
        losses.append(pair.loss)
        previous = pair.weights
        pair.apply()
        if step % 2:
            pair.stack.after_update(Samples((x.float(),)))
            if (step + 1) // 2 > 10:
                weight = max(1, 3 * sum(losses).item() / sum(churns).item())
                weights.add(weight)
    assert len(weights) > 5
    assert pair.strategy.weight.item() == pytest.approx(weight, rel=1e-2)
    pair.assert_alike(atol=2e-5 if learner is PPO else 5e-4)


def test_synaptic_intelligence():
    pair = Pair("si", strength=2, damping=0.01)
    policy = [name for name in pair.weights if name.startswith(("actor", "action"))]
    anchor, saved, importance = pair.weights, dict.fromkeys(policy, 0), dict.fromkeys(policy, 0)

    def penalty(own):
        return 2 * sum(
            (importance[name] * (own[name] - anchor[name]) ** 2).sum() for name in policy
        )

    for step in range(STEPS):
        if step in (20, 35):
            pair.next_task()
            for name in policy:
                importance[name] += saved[name] / ((pair.weights[name] - anchor[name]) ** 2 + 0.01)
            anchor, saved = pair.weights, dict.fromkeys(policy, 0)
        pair.step(penalty)
        pair.apply()
        saved = {name: saved[name] - pair.gradient[name] * pair.change[name] for name in policy}
    pair.assert_alike()


def renewed(pair, *prefixes):
    """Take over the weights that a boundary has drawn anew, which must be just these."""
    ours = pair.ours()
    new = {name: ours[name] for name in ours if name.startswith(prefixes)}
    assert all(not torch.equal(new[x], pair.weights[x]) for x in new if x.endswith("weight"))
    pair.weights = pair.weights | new
    pair.forget()


def test_progressive_network():
    pair, task = Pair("prognet"), 0
    first, second = (f"actor.layers.columns.{at}" for at in range(TASKS))

    def logits(own, x):
        below, top = hidden(own, [f"{first}.linears.0", f"{first}.linears.1"], x)
        if task:
            (own_below,) = hidden(own, [f"{second}.linears.0"], x)
            lateral = linear(own, f"{second}.laterals.0", below.detach())
            top = (linear(own, f"{second}.linears.1", own_below) + lateral).tanh()
        return linear(own, HEAD, top)

    pair.logits = logits
    for step in range(STEPS):
        if step == 25:
            pair.next_task()
            renewed(pair, second, "action_head")
            task, column = 1, {n: x for n, x in pair.ours().items() if n.startswith(first)}
        pair.step()
        pair.apply()
    pair.assert_alike()
    assert all(torch.equal(pair.ours()[name], each) for name, each in column.items())


def test_hard_attention():
    pair, slope, used = Pair("hat", slope=8), 1 / 8, torch.zeros(2 * WIDTH).double()
    embedding, layers = "actor.layers.embedding", [f"actor.layers.linears.{at}" for at in (0, 1)]

    def logits(own, x):
        for name, gates in zip(layers, (slope * own[embedding]).sigmoid().chunk(2), strict=True):
            x = linear(own, name, x).tanh() * gates
        return linear(own, HEAD, x)

    def penalty(own):
        return 0.75 * ((slope * own[embedding]).sigmoid() * (1 - used)).sum() / (1 - used).sum()

    def compensated(gradient):
        e = pair.weights[embedding]
        ratio = 8 * ((slope * e).cosh() + 1) / (slope * (e.cosh() + 1))
        return gradient | {embedding: gradient[embedding] * ratio}

    def share(name):
        below, top = used.chunk(2)
        taken = {f"{layers[0]}.weight": below[:, None], f"{layers[0]}.bias": below}
        taken |= {
            f"{layers[1]}.weight": torch.minimum(top[:, None], below),
            f"{layers[1]}.bias": top,
        }
        return 1 - taken.get(name, 0)

    pair.logits = logits
    for step in range(STEPS):
        if step == 25:
            used = (8 * pair.weights[embedding]).sigmoid()
            pair.next_task()
            renewed(pair, embedding, "action_head")
        slope = 1 / 8 + (8 - 1 / 8) * (step % 25) / 25
        pair.step(penalty, compensated)
        pair.apply(share)
        pair.stack.after_update(Samples((pair.x.float(),)))
    pair.assert_alike()


def test_progress_and_compress():
    pair = Pair("progress_compress", strength=5, decay=0.9, compress=0.6, samples=ROWS)
    stages, lateral = [f"actor.layers.stages.{at}.0" for at in (0, 1)], "actor.layers.laterals.0"
    names = [x for x in pair.weights if x.startswith((*stages, HEAD))]
    base = {name: pair.weights[name].clone().requires_grad_() for name in names}
    adam = torch.optim.Adam(base.values(), LR, eps=1e-5)
    anchor, importance = copy.deepcopy(base), dict.fromkeys(names, 0)

    def of_base(own, x):
        return linear(own, HEAD, hidden(own, stages, x)[-1]).log_softmax(1)

    def logits(own, x):
        (known,), (below,) = hidden(anchor, stages[:1], x), hidden(own, stages[:1], x)
        top = linear(own, stages[1], below) + linear(own, lateral, known.detach())
        return linear(own, HEAD, top.tanh())

    pair.logits = logits
    for step in range(STEPS):
        if step == 25:
            fisher = dict.fromkeys(names, 0)
            for x in pair.strategy.recent.samples.inputs[0].double():
                for log_prob in of_base(base, x[None])[0]:
                    parts = torch.autograd.grad(log_prob, list(base.values()), retain_graph=True)
                    for name, each in zip(names, parts, strict=True):
                        fisher[name] += log_prob.exp().item() * each**2
            norm = math.sqrt(sum(each.square().sum() for each in fisher.values()))
            importance, anchor = {x: fisher[x] / norm for x in names}, copy.deepcopy(base)
            pair.next_task()
            renewed(pair, "actor", "action_head")
        is_compressing = step % 25 >= 10
        pair.step()
        teacher = logits(pair.weights, pair.x).log_softmax(1)
        loss = (teacher.exp() * (teacher - of_base(base, pair.x))).sum(1).mean()
        loss += (
            5 / 2 * sum((importance[x] * (base[x] - anchor[x].detach()) ** 2).sum() for x in names)
        )
        adam.zero_grad()
        (is_compressing * loss).backward()
        torch.nn.utils.clip_grad_norm_(base.values(), 0.5)
        adam.step()
        for name in () if is_compressing else names:
            base[name].data.copy_(anchor[name])
        pair.apply(lambda name, held=is_compressing: not (held and name.startswith("act")))
        pair.stack.after_update(Samples((pair.x.float(),)))
    pair.assert_alike()
    rows = pair.draw()
    tested = pair.stack.as_tested(rows, lambda policy, rows: policy(rows).packed())
    torch.testing.assert_close(tested.double(), of_base(base, pair.x), atol=1e-3, rtol=0)
    assert (tested - pair.learner.policy(rows).packed()).abs().max() > 0.01
