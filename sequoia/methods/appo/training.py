"""An iteration of the learner: fresh fragments in, gradient steps out."""

import math
from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor

from sequoia.core.nested import map_leaves
from sequoia.methods.appo.agent import APPOAgent
from sequoia.methods.appo.fragments import CircularBuffer, Fragments
from sequoia.methods.appo.hparams import APPOHParams
from sequoia.methods.networks.policy import Minibatch, Samples
from sequoia.methods.networks.users_network import training_mode
from sequoia.methods.ops.losses import clipped_surrogate_loss
from sequoia.methods.ops.vtrace import vtrace

_LOG_OF_TWO = math.log(2)
# Far beyond any clip range. It keeps the ratio of an old or padded step finite.
_LARGEST_LOG_RATIO = 20.0
# A weight that had halved its way to zero could never rise again.
_KL_COEF_RANGE = (1e-6, 1e6)
_TERMS = ("policy_loss", "value_loss", "entropy", "total_loss", "kl", "clip_fraction", "rho")


class Trainer:
    """Its circular buffer is empty between iterations, so it has no state to save."""

    def __init__(self, agent: APPOAgent, hparams: APPOHParams) -> None:
        self.agent, self.hparams = agent, hparams
        example = agent.learner.experience
        assert isinstance(example, Fragments)
        batches, uses = hparams.buffer_batches, hparams.batch_uses
        self.buffer = CircularBuffer(example, hparams.batch_fragments, batches, uses)
        self._target_interval = hparams.target_interval or batches * uses * hparams.batch_steps
        self._names = [*_TERMS, *self._coefficients(), "grad_norm"]
        self._names += ["penalty"] if len(agent.strategies) else []
        #: Each term's sum over the iteration's gradient steps, and then their count.
        self._sums = torch.zeros(len(self._names) + 1, dtype=torch.float64).to(agent.learner.device)
        self._captured_step = agent.capture_update(self.gradient_step)

    def iterate(self, fresh: Sequence[Fragments], *, flush: bool) -> dict[str, float] | None:
        """Train on the batches that `fresh` completes, and with `flush` on a last, short one.

        Return each term's mean over the gradient steps, or None if there was no batch.
        """
        self._take_in(fresh)
        self._sums.zero_()
        seen: list[Samples] = []
        for batch in self._batches(fresh, flush):
            while self.buffer.is_full:
                self._train_on_next()
            self.buffer.add(batch)
            if len(self.agent.strategies):
                seen.append(batch.samples()[batch.is_real.flatten()])
        while len(self.buffer):
            self._train_on_next()
        *sums, count = self._sums.tolist()
        if not count:
            return None
        terms = {name: each / count for name, each in zip(self._names, sums, strict=True)}
        self._adapt_kl_coef(terms["kl"])
        self._tell_strategies(seen)
        self.agent.counts.version += 1
        return terms

    @training_mode()
    def gradient_step(self) -> None:
        agent, hparams = self.agent, self.hparams
        batch: Fragments = agent.strategies.mix(self.buffer.current())
        samples, actions = batch.samples(), batch.actions.flatten(0, 1)
        is_real = batch.is_real.flatten().float()
        # They average to 1, so a plain mean of weighted terms is the mean over real steps.
        weights = is_real / is_real.mean().clamp(min=1e-9)

        def mean(terms: Tensor) -> Tensor:
            return (weights * terms).mean()

        policy, values = agent.evaluate(samples)
        with torch.no_grad():
            target, behaviour = agent.target(samples), batch.log_probs.flatten()
            log_rho = target.log_prob(actions) - behaviour
            value_targets, advantages = self._estimates(batch, log_rho, values)
            if hparams.normalize_advantages:
                advantages = advantages - mean(advantages)
                advantages = advantages / (mean(advantages.square()).sqrt() + 1e-8)

        # IMPACT's ratio, min(behaviour / target, 2) * policy / behaviour (Luo et al., 2020).
        log_ratios = (-log_rho).clamp(max=_LOG_OF_TWO) + policy.log_prob(actions) - behaviour
        ratios = log_ratios.clamp(max=_LARGEST_LOG_RATIO).exp()
        coefficients = self._coefficients()
        clip = coefficients["clip"]
        policy_loss = clipped_surrogate_loss(ratios, weights * advantages, clip)
        value_loss = 0.5 * mean((values - value_targets).square())
        entropy, kl = mean(policy.entropy()), mean(policy.kl_from(target.packed()))
        total_loss = policy_loss + hparams.vf_coef * value_loss - coefficients["ent_coef"] * entropy
        if hparams.kl_loss:
            total_loss = total_loss + agent.kl_coef * kl
        rates = [coefficients[name] for name in ("lr", "value_lr") if name in coefficients]
        estimates = actions, advantages, value_targets, batch.rewards.flatten()
        minibatch = Minibatch(samples.inputs, samples.labels, samples.masks, *estimates)
        step_terms = agent.strategies.descend(total_loss, rates, minibatch, policy_loss)

        with torch.no_grad():
            terms = [policy_loss, value_loss, entropy, total_loss, kl]
            terms += [mean((ratios - 1).abs() > clip), mean(log_rho.clamp(max=0).exp())]
            terms += [*coefficients.values(), *step_terms.values(), torch.ones_like(kl)]
            self._sums += torch.stack(terms)

    def _estimates(self, batch: Fragments, log_rho: Tensor, values: Tensor) -> Iterable[Tensor]:
        """Return V-trace's value targets and advantages, flat."""
        rewards, moments = batch.rewards, self.agent.reward_moments
        next_values = self.agent.value(batch.samples(batch.next_inputs))
        rewards = rewards if moments is None else moments(rewards, batch.terminated)
        by_row = (log_rho, rewards, values, next_values, batch.terminated, batch.truncated)
        estimates = vtrace(
            *(each.reshape(rewards.shape).T for each in by_row),
            gamma=self.hparams.gamma,
            trace_lambda=self.hparams.trace_lambda,
        )
        return [each.T.flatten() for each in estimates]

    def _coefficients(self) -> dict[str, Tensor]:
        adapted = {"kl_coef": self.agent.kl_coef} if self.hparams.kl_loss else {}
        return dict(self.agent.schedules.named_buffers()) | adapted

    @torch.no_grad()
    def _take_in(self, fresh: Sequence[Fragments]) -> None:
        agent = self.agent
        for rows in fresh:
            if agent.observation_normalizer is not None:
                agent.observation_normalizer.update(rows.inputs[0][rows.is_real])
            if agent.reward_moments is not None:
                parts = rows.rewards, rows.reward_sums, rows.terminated
                agent.reward_moments.observe(*(each[rows.is_real] for each in parts))
            agent.strategies.remember(rows)
        if fresh:
            agent.count_sampled(sum(int(rows.is_real.sum()) for rows in fresh))

    def _batches(self, fresh: Sequence[Fragments], flush: bool) -> Iterator[Fragments]:
        for rows in fresh:
            yield from self.agent.batcher.add(rows)
        if flush:
            yield from self.agent.batcher.flush()

    def _train_on_next(self) -> None:
        counts = self.agent.counts
        steps = self.buffer.advance()
        self._captured_step()
        counts.trained += steps
        if counts.trained - counts.refreshed >= self._target_interval:
            self.agent.refresh_target()

    def _adapt_kl_coef(self, kl: float) -> None:
        target = self.hparams.kl_target
        if self.hparams.kl_loss and not target / 2 <= kl <= 2 * target:
            self.agent.kl_coef.mul_(1.5 if kl > target else 0.5).clamp_(*_KL_COEF_RANGE)

    @torch.no_grad()
    def _tell_strategies(self, seen: Sequence[Samples]) -> None:
        if not seen:
            return
        learner = self.agent.learner
        before = learner.weights()
        joined = map_leaves(lambda *parts: torch.cat(parts), *map(vars, seen))
        self.agent.strategies.after_update(Samples(**joined))
        # A target from before a reset or a pruning would clip every step back towards itself.
        if not torch.equal(before, learner.weights()):
            self.agent.refresh_target()
