# The public names, as tests/test_public_names.py checks them. All must keep working, so never
# remove or rename one, nor reorder parameters.
# To add a name, document it and write it here. A failing test prints it as it should be written.
# A new parameter needs a default, and goes after the `*`. `name=` is a parameter with a default.

# The only public import paths, each with its `__all__`.
exports:
  sequoia: Method Options Range RunError Schedule Setting UsageError option
  sequoia.settings:
    Assumptions Benchmark ContinualRLSetting DiscreteTaskAgnosticRLSetting IncrementalRLSetting
    MultiTaskRLSetting RLSetting Setting SettingView TaskIncrementalRLSetting TraditionalRLSetting
    Actions Observations Rewards
    ClassIncrementalSetting ContinualSLSetting DiscreteTaskAgnosticSLSetting DomainIncrementalSLSetting
    IncrementalSLSetting MultiTaskSLSetting SLSetting TaskIncrementalSLSetting TraditionalSLSetting
  sequoia.settings.sl:
    ClassIncrementalSetting ContinualSLSetting DiscreteTaskAgnosticSLSetting DomainIncrementalSLSetting
    IncrementalSLSetting MultiTaskSLSetting SLSetting TaskIncrementalSLSetting TraditionalSLSetting
  sequoia.settings.rl:
    ContinualRLSetting DiscreteTaskAgnosticRLSetting IncrementalRLSetting MultiTaskRLSetting
    RLSetting TaskIncrementalRLSetting TraditionalRLSetting
  sequoia.settings.active:
    ContinualRLSetting DiscreteTaskAgnosticRLSetting IncrementalRLSetting MultiTaskRLSetting
    RLSetting TaskIncrementalRLSetting TraditionalRLSetting TypedObjectsWrapper
  sequoia.methods:
    AGEM APPO CLEAR DQN EWC L2 MAPO MAS MBPO PPO PQN SAC SB3A2C SB3DQN SB3PPO SB3SAC SB3TD3
    ActorCriticHead BaseMethod CaptureError Clone ForwardPass L2Init Loss Method PackNet PolicyHead
    RandomMethod ReDo Replay Reset ShrinkPerturb Strategy capture check_method random_batch
    register_method register_strategy
    ContinualBackprop Parseval TRAC CChain UPGD WeightClip SI ProgressiveNetwork HAT ProgressCompress
    Periodic Consolidating Isolating Classifier DER ERACE LwF
  sequoia.envs:
    AddDoneToObservation ConvertToFromTensors EnvDataset GymDataLoader MultiTaskEnvironment
    PixelObservationWrapper SmoothTransitions TypedObjectsWrapper make_batched_env OldAPIWrapper
    ToNumpy Attribute Dynamics check_dynamics
  sequoia.common.gym_wrappers:
    AddDoneToObservation ConvertToFromTensors EnvDataset GymDataLoader MultiTaskEnvironment
    PixelObservationWrapper SmoothTransitions TypedObjectsWrapper make_batched_env OldAPIWrapper
    ToNumpy
  sequoia.results: Results continual_world_metrics iqm_interval mean_interval probability_of_improvement
  sequoia.experiments:
    LoggerMonitor bench build_leaderboard certificate_text certify_benchmark evaluate_run
    load_method load_results make_gifs run_in_folder run_sweep load_runs load_curves Diagnostics
    Monitor ProgressDisplay reproduce reproduction_text

# The documented members. Any other is internal, with or without an underscore.
members:
  sequoia: __version__ option(default, help=, *, at_least=, above=, at_most=, search=)
  sequoia:Method:
    HParams hparams target_setting preferred_batch_size marks_checkpoints captures_get_actions
    supported_observation_spaces supported_action_spaces
    __init__(hparams=, **options)
    is_applicable(setting)
    configure(setting)
    on_task_switch(task_id)
    fit(train_env, valid_env)
    get_actions(observations, action_space)
    dormant_share(observations)
    trained_parameters()
    gradient_steps_taken()
  sequoia:Range: __init__(low, high, *, log=)
  sequoia:Schedule:
    parse(given, name=)
    value(*, progress, steps)
  sequoia.settings:Setting: name assumptions apply(method)
  sequoia.settings:SLSetting: Observations Actions Rewards apply(method, *, monitors=)
  sequoia.settings:RLSetting: Observations Actions Rewards apply(method, *, monitors=)
  sequoia.settings:RLSetting.Observations:
    x task_labels done action_mask batch_size
    to(*args, **kwargs)
    detach()
    numpy()
  sequoia.settings:RLSetting.Actions: y_pred __init__(y_pred)
  sequoia.settings:RLSetting.Rewards: y terminated truncated final_x
  sequoia.settings:Assumptions: task_change known_boundaries labels_in_training labels_in_testing supervised
  sequoia.settings:SettingView:
    name assumptions observation_space action_space reward_space batch_size max_episode_steps
    nb_tasks fit_steps train_steps device backend seed capture log checkpoint at_end
  sequoia.methods:
    capture(function, *, backend=, device=, repeat=)
    check_method(method, *, dataset=, settings=, **options)
    random_batch(observation_space, action_space, batch_size, *, seed=, device=)
    register_method(component=, /, *, name=)
    register_strategy(component=, /, *, name=)
  sequoia.methods:PPO:
    __init__(hparams=, *, strategies=, **options)
    state_dict()
    load_state_dict(state)
  sequoia.methods:APPO:
    __init__(hparams=, *, strategies=, **options)
    state_dict()
    load_state_dict(state)
    act(observation, *, task_label=, action_mask=)
  sequoia.methods:BaseMethod:
    model
    __init__(hparams=, *, strategies=, **options)
    state_dict()
    load_state_dict(state)
    trainer_options()
  sequoia.methods:PQN:
    __init__(hparams=, *, strategies=, **options)
    state_dict()
    load_state_dict(state)
  sequoia.methods:SAC:
    __init__(hparams=, *, strategies=, **options)
    state_dict()
    load_state_dict(state)
    save_replay(path)
  sequoia.methods:DQN:
    __init__(hparams=, *, strategies=, **options)
    state_dict()
    load_state_dict(state)
    save_replay(path)
  sequoia.methods:MBPO:
    __init__(hparams=, *, strategies=, **options)
    state_dict()
    load_state_dict(state)
    save_replay(path)
  sequoia.methods:MAPO:
    __init__(hparams=, *, strategies=, **options)
    state_dict()
    load_state_dict(state)
    save_replay(path)
  sequoia.methods:SB3PPO: model __init__(hparams=, **options)
  sequoia.methods:SB3A2C: model __init__(hparams=, **options)
  sequoia.methods:SB3DQN: model __init__(hparams=, **options)
  sequoia.methods:SB3SAC: model __init__(hparams=, **options)
  sequoia.methods:SB3TD3: model __init__(hparams=, **options)
  sequoia.methods:Strategy:
    HParams hparams needs_boundaries needs_test_labels needs_experience retains order learner random
    selects_without_labels
    __init__(hparams=, **options)
    wrap_layers(layers, role, setting)
    configure()
    remember(experience)
    mix(batch)
    penalty()
    edit_gradient(gradient)
    after_step()
    after_update(samples)
    begin_task()
    end_task()
    select_task(task)
  sequoia.methods:Periodic: follows_boundaries act()
  sequoia.methods:Consolidating:
    consolidate(samples)
    keep_recent(option)
  sequoia.methods:Isolating: keep_copies(shared_out)
  sequoia.methods:PolicyHead:
    HParams num_episodes_since_update
    __init__(input_space, action_space, reward_space, hparams=, *, nb_tasks=)
    forward(observations, representations)
    get_loss(forward_pass, actions, rewards)
    finish()
    policy_gradient(rewards, log_probs, gamma)
  sequoia.methods:ActorCriticHead:
    HParams
    __init__(input_space, action_space, reward_space, hparams=, *, nb_tasks=)
    forward(observations, representations)
    get_loss(forward_pass, actions, rewards)
    finish()
  sequoia.methods:ForwardPass:
    __init__(observations, representations, actions, final_representations=)
  sequoia.methods:Loss:
    loss total_loss metrics requires_grad
    __init__(loss=, metrics=)
    backward(**options)
  sequoia.envs:
    make_batched_env(id_or_factory, batch_size, wrappers=, *, num_workers=, timeout=,
      shared_memory=)
    check_dynamics(dynamics, reference=, *, steps=, rare=)
  sequoia.envs:Attribute: __init__(default, sampled=, at_least=, above=, at_most=, whole=)
  sequoia.envs:Dynamics:
    attributes state_dtype nb_draws nb_step_draws interpolates render_fps
    __init__(max_episode_steps)
    observation_space()
    action_space()
    initial_state(uniform, task)
    step(state, action, task, *uniform, **_)
    observe(state, task)
    action_mask(state, task)
    render(state, task)
    default_task()
    sample_tasks(count, seed)
    check_task(task, index)
  sequoia.envs:AddDoneToObservation:
    batch_size reward_space single_reward_space
    __init__(env)
    seed(seed=)
  sequoia.envs:ConvertToFromTensors:
    batch_size reward_space single_reward_space
    __init__(env, device=, *, reward_dtype=)
    seed(seed=)
  sequoia.envs:MultiTaskEnvironment:
    batch_size reward_space single_reward_space
    __init__(env, task_schedule, *, add_task_id_to_obs=, new_random_task_on_reset=)
    seed(seed=)
    set_clock(steps, *, stride=, last_step=)
  sequoia.envs:OldAPIWrapper: __init__(env)
  sequoia.envs:ToNumpy: __init__(env)
  sequoia.envs:PixelObservationWrapper:
    batch_size reward_space single_reward_space
    __init__(env)
    seed(seed=)
  sequoia.envs:SmoothTransitions:
    batch_size reward_space single_reward_space
    __init__(env, task_schedule)
    seed(seed=)
    set_clock(steps, *, stride=, last_step=)
  sequoia.envs:TypedObjectsWrapper:
    batch_size reward_space single_reward_space
    __init__(env, observations_type=, actions_type=, rewards_type=)
    seed(seed=)
  sequoia.envs:EnvDataset:
    steps_left unwrapped
    __init__(env, max_steps=, max_episodes=)
    observe()
    send(actions)
    step(actions)
    reset(*, seed=, options=)
    seed(seed=)
    close()
  sequoia.envs:GymDataLoader:
    num_envs steps_left is_native observation_space action_space reward_space
    single_observation_space single_action_space single_reward_space
    __init__(dataset)
    observe()
    send(actions)
    step(actions)
    reset(*, seed=, options=)
    seed(seed=)
    split(count)
    close()
  sequoia.results:
    continual_world_metrics(results, reference=)
    mean_interval(values)
    iqm_interval(values)
    probability_of_improvement(a, b)
  sequoia.results:Results:
    score objective objective_matrix initial_scores metrics undefined_metrics is_normalized
    normalized_matrix isolated_forgetting zero_shot_transfer learning_curve_areas dormant_shares
    test_returns periodic_steps periodic_scores training_curves environment tasks cycles task_starts
    task_change benchmark notes env_steps config backend versions hardware wall_seconds
    capture_seconds train_log fingerprints task_order test_tasks held_out_scores held_out_returns
    periodic_held_out_scores costs diagnostics
    summary()
    make_plots()
    to_json()
    from_json(content)
  sequoia.experiments:
    run_in_folder(setting, method, output, *, monitors=, checkpoint_every=, loggers=, notes=,
      diagnostics=)
    load_results(folder)
    load_method(folder, *, setting=, method=, device=)
    evaluate_run(folder, *, seed=, test_episodes_per_task=, setting=, method=, device=)
    make_gifs(folder, *, tasks=, seed=, output=, setting=, method=, device=)
    bench(*, settings, methods, output, benchmarks=, seeds=, first_seed=, options=, vary=, jobs=, together=,
      ray=, report=, **run_options)
    run_sweep(*, setting, method, trials, output, benchmark=, search=, rank_by=, seeds=, first_seed=,
      options=, jobs=, together=, ray=, report=, **run_options)
    certify_benchmark(benchmark, *, setting=, seeds=, first_seed=, output=, options=, jobs=, together=, ray=,
      report=, candidates=, **run_options)
    certificate_text(certificate)
    reproduce(table, *, output, seeds=, first_seed=, options=, jobs=, together=, ray=, report=, **run_options)
    reproduction_text(reproduction)
    build_leaderboard(folders, *, rank_by=, merge_edits=, rows=, rename=)
    load_runs(*folders, merge_edits=)
    load_curves(*folders, merge_edits=)
  sequoia.experiments:Diagnostics: __init__(*diagnostics)
  sequoia.experiments:ProgressDisplay: __init__()
  sequoia.experiments:Monitor:
    on_start(train_steps)
    on_config(config)
    on_resume(history)
    on_stage(description)
    on_steps(env_steps, capture_seconds)
    on_log(line)
    on_test(env_steps, scores)
    on_held_out_test(env_steps, scores)
    on_end(results)
  sequoia.experiments:LoggerMonitor: __init__(logger)

  # Users are handed these and never import them, so the paths may change.
  sequoia.settings.rl.sharding:Shards:
    open_steps lost_steps
    grant(index, batches)
    settle(receipt)
    write_off(grant)
  sequoia.envs.shards:Shard: num_envs open(device=)
  sequoia.envs.shards:ShardEnv:
    redeem(grant)
    receipt()
  sequoia.envs.shards:Grant: steps
  sequoia.methods.strategies.learner:Learner:
    setting policy experience task steps task_steps task_budget device example optimizer minibatch
    loss log model policy_loss lr step_gradient weights_before_step draw_samples task_progress
    learns_action_values
    undo_step(share)
    policy_at(flat, samples)
    policy_tensors(flat)
    shared_weights()
    require_hidden_layers(strategy)
    gradient(loss)
    hidden_layers(samples, *, of_policy=)
    weights()
    set_weights(flat)
    fresh_weights(purpose)
    split(flat)
    flatten(parts)
    mask_of(parameters)
  sequoia.methods.networks.policy:Minibatch:
    inputs labels masks batch_size actions advantages returns rewards
  sequoia.methods.networks.tracing:HiddenLayer: linear activations readers columns_of(units)
  sequoia.methods.networks.distributions:Categorical:
    kl_from(packed)
    packed()
  sequoia.methods.networks.distributions:Gaussian:
    kl_from(packed)
    packed()
  sequoia.methods.networks.distributions:Branched:
    kl_from(packed)
    packed()
  sequoia.core.seeding:RandomStream:
    uniform(*shape)
    normal(*shape)
    integers(high, *shape)
    permutation(size)
  sequoia.methods.batches:RandomBatch: x actions rewards terminated truncated next_x
  sequoia.results.records:BenchmarkRecord:
    name fingerprint modified random_scores solved_scores reference_auc presets
  sequoia.results.records:TrainingCurve: steps mean_returns episodes
  sequoia.results.statistics:Interval: estimate low high
  sequoia.experiments.loading:Evaluation:
    scores objective test_returns seed env_steps task_order held_out_scores held_out_returns
  sequoia.experiments.grid.running:GridResults: finished failed skipped
  sequoia.experiments.sweep:SweepResults: trials best best_file ranked_by summary()
  sequoia.reports.leaderboard:Leaderboard:
    boards
    summary()
    write(folder, *, columns=)
  sequoia.reports.leaderboard:Board:
    rows title
    make_plots()
    to_latex(*, columns=)
  sequoia.reports.board:Row: rank label mean iqm scores metrics title variants
    task_iqm task_beats_next costs

# Keywords, keys of files, and flags such as --ppo.lr, under each component's name.
options:
  agem: interval memory batch strength reference
  appo:
    num_runners ray_address runner_cpus runner_timeout state_server horizon batch_fragments
    buffer_batches batch_uses target_interval lr value_lr ent_coef clip vf_coef kl_loss kl_coef
    kl_target gamma trace_lambda max_grad_norm hidden value_hidden activation share_layers cnn
    multihead normalize_observations normalize_rewards normalize_advantages restart_schedules
    deterministic optimizer weight_decay betas eps norm network clip_rewards cnn_filters
  clear: share memory policy_cloning value_cloning
  dqn:
    gamma horizon envs capacity warmup_steps learning_starts target_interval max_grad_norm hidden
    activation layer_norm cnn multihead clear_replay restart_optimizer restart_schedules load_replay
    log_every deterministic lr batch updates_per_step tau normalize_observations epsilon n_step
    double optimizer weight_decay betas eps norm network clip_rewards cnn_filters
  Periodic: ""
  Consolidating: ""
  Isolating: ""
  SLSetting: &supervised
    dataset data_dir task_kind nb_tasks increment class_order epochs_per_task blur score eval_every
    full_test_every batch_size seed device backend
  continual_sl: *supervised
  discrete_task_agnostic_sl: *supervised
  incremental_sl: *supervised
  domain_incremental_sl: *supervised
  task_incremental_sl: *supervised
  traditional_sl: *supervised
  multi_task_sl: *supervised
  classifier:
    optimizer weight_decay betas eps hidden activation norm cnn cnn_filters network multihead
    normalize_observations restart_schedules deterministic lr max_grad_norm horizon
  lwf: interval strength temperature
  der: memory batch alpha beta
  er_ace: memory batch
  cbp: strength maturity decay
  parseval: strength
  trac: strength first_scale
  c_chain: strength
  upgd: strength noise weight_decay decay
  weight_clip: kappa
  si: interval strength damping
  prognet: lateral_gain
  hat: strength slope anneal
  progress_compress: strength decay compress samples
  ewc: interval strength online decay samples floor
  l2: interval strength online decay
  mapo:
    gamma horizon envs capacity warmup_steps learning_starts target_interval max_grad_norm hidden
    activation layer_norm multihead clear_replay restart_optimizer restart_schedules load_replay
    log_every deterministic lr batch updates_per_step tau normalize_observations temperature
    learn_temperature target_entropy reward_scale ensemble elites model_hidden model_lr model_batch
    model_interval model_epochs model_patience estimator optimizer weight_decay betas eps norm
    network clip_rewards
  mas: interval strength online decay samples
  mbpo:
    gamma horizon envs capacity warmup_steps learning_starts target_interval max_grad_norm hidden
    activation layer_norm multihead clear_replay restart_optimizer restart_schedules load_replay
    log_every deterministic lr batch updates_per_step tau normalize_observations temperature
    learn_temperature target_entropy reward_scale ensemble elites model_hidden model_lr model_batch
    model_interval model_epochs model_patience rollout_length rollout_starts rollouts_kept
    real_share optimizer weight_decay betas eps norm network clip_rewards
  ppo:
    value_lambda reward_scale
    horizon epochs minibatches lr ent_coef clip vf_coef gamma gae_lambda max_grad_norm hidden cnn
    normalize_observations normalize_rewards multihead restart_schedules deterministic optimizer
    weight_decay betas eps activation norm network clip_rewards memory sequence_length cnn_filters
  pqn:
    horizon epochs minibatches lr epsilon exploration_fraction gamma q_lambda reward_scale
    max_grad_norm hidden activation norm cnn cnn_filters network optimizer weight_decay betas eps
    normalize_observations normalize_rewards clip_rewards multihead restart_schedules deterministic
    memory sequence_length
  sac:
    gamma horizon envs capacity warmup_steps learning_starts target_interval max_grad_norm hidden
    activation layer_norm cnn multihead clear_replay restart_optimizer restart_schedules load_replay
    log_every deterministic lr batch updates_per_step tau normalize_observations temperature
    learn_temperature target_entropy reward_scale memory sequence_length curiosity curiosity_gamma
    curiosity_features curiosity_lr optimizer weight_decay betas eps norm network clip_rewards
    cnn_filters
  sb3_a2c:
    learning_rate gamma net_arch cnn normalize_observations normalize_rewards restart_schedules
    deterministic log_every n_steps gae_lambda normalize_advantage ent_coef vf_coef max_grad_norm
    use_rms_prop
  sb3_dqn:
    learning_rate gamma net_arch cnn normalize_observations normalize_rewards restart_schedules
    deterministic log_every buffer_size learning_starts batch_size train_freq gradient_steps tau
    target_update_interval exploration_rate max_grad_norm
  sb3_ppo:
    learning_rate gamma net_arch cnn normalize_observations normalize_rewards restart_schedules
    deterministic log_every n_steps gae_lambda normalize_advantage ent_coef vf_coef max_grad_norm
    batch_size n_epochs clip_range clip_range_vf target_kl
  sb3_sac:
    learning_rate gamma net_arch cnn normalize_observations normalize_rewards restart_schedules
    deterministic log_every buffer_size learning_starts batch_size train_freq gradient_steps tau
    ent_coef target_entropy
  sb3_td3:
    learning_rate gamma net_arch cnn normalize_observations normalize_rewards restart_schedules
    deterministic log_every buffer_size learning_starts batch_size train_freq gradient_steps tau
    action_noise policy_delay target_policy_noise target_noise_clip
  base:
    head lr gamma max_grad_norm hidden cnn normalize_observations normalize_rewards multihead
    deterministic horizon gae_lambda vf_coef ent_coef max_episode_window_length
    min_episodes_before_update optimizer weight_decay betas eps activation norm network clip_rewards
    restart_schedules cnn_filters
  clone: interval memory batch strength
  l2_init: strength
  packnet: keep retrain
  random: ""
  redo: threshold interval samples
  replay: share memory
  reset: interval
  shrink_perturb: interval strength shrink perturb
  PolicyHead:
    gamma max_episode_window_length min_episodes_before_update accumulate_losses_before_backward
  ActorCriticHead: gamma gae_lambda horizon vf_coef ent_coef
  Benchmark:
    name description dataset tasks train_steps_per_task cycles max_episode_steps score random_score
    solved_score measures certify_in presets untuned certificate dataset_kwargs
    certify_with published_score published_in
    test_tasks test_random_score test_solved_score full_test_every
  RLSetting: &setting
    benchmark dataset nb_tasks train_steps_per_task cycles valid_steps_per_task
    test_episodes_per_task score eval_every batch_size max_episode_steps train_task_schedule
    num_workers env_timeout seed device backend dataset_kwargs
    full_test_every task_order test_tasks reset_every
  continual_rl: *setting
  discrete_task_agnostic_rl: *setting
  incremental_rl: *setting
  multi_task_rl: *setting
  task_incremental_rl: *setting
  traditional_rl: *setting

flags:
  sequoia:
    setting method output checkpoint_every logger gif benchmark dataset nb_tasks
    train_steps_per_task cycles valid_steps_per_task test_episodes_per_task score eval_every
    batch_size max_episode_steps train_task_schedule num_workers env_timeout seed device backend
    dataset_kwargs
    full_test_every task_order test_tasks reset_every diagnostics
    data_dir task_kind increment class_order epochs_per_task blur
  sequoia list: ""
  sequoia info: ""
  sequoia bench:
    jobs together ray setting benchmark method seeds first_seed output checkpoint_every logger gif dataset
    nb_tasks train_steps_per_task cycles valid_steps_per_task test_episodes_per_task score
    eval_every batch_size max_episode_steps train_task_schedule num_workers env_timeout device
    backend dataset_kwargs
    full_test_every task_order test_tasks reset_every diagnostics vary
    data_dir task_kind increment class_order epochs_per_task blur
  sequoia leaderboard: output rank_by merge_edits rows rename columns
  sequoia certify:
    jobs together ray benchmark setting seeds first_seed output checkpoint_every logger gif eval_every
    num_workers env_timeout device backend candidates full_test_every diagnostics
  sequoia sweep:
    jobs together ray setting benchmark method trials search seeds first_seed output checkpoint_every logger
    gif dataset nb_tasks train_steps_per_task cycles valid_steps_per_task test_episodes_per_task
    score eval_every batch_size max_episode_steps train_task_schedule num_workers env_timeout device
    backend dataset_kwargs
    full_test_every task_order test_tasks reset_every diagnostics rank_by
    data_dir task_kind increment class_order epochs_per_task blur
  sequoia reproduce:
    jobs together ray seeds first_seed output checkpoint_every logger gif diagnostics eval_every num_workers
    env_timeout device backend full_test_every data_dir
  sequoia evaluate: seed method device test_episodes_per_task
  sequoia gif: seed method device tasks output
  sequoia transfer: reference
