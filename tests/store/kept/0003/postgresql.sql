-- Generated data.
CREATE TABLE slackwater_version (version_num VARCHAR(32) PRIMARY KEY);
CREATE TABLE foreign_loads (
	site TEXT NOT NULL, 
	pool TEXT NOT NULL, 
	starts_at BIGINT NOT NULL, 
	ends_at BIGINT NOT NULL, 
	gpus INTEGER NOT NULL, 
	PRIMARY KEY (site, pool, starts_at)
);
CREATE INDEX ix_foreign_loads_ends_at ON foreign_loads (ends_at);
CREATE TABLE shifting_pauses (
	id BIGSERIAL NOT NULL, 
	paused_at BIGINT NOT NULL, 
	paused_by TEXT NOT NULL, 
	reason TEXT NOT NULL, 
	resumed_at BIGINT, 
	resumed_by TEXT, 
	PRIMARY KEY (id)
);
CREATE TABLE endpoint_loads (
	endpoint TEXT NOT NULL, 
	site TEXT NOT NULL, 
	starts_at BIGINT NOT NULL, 
	ends_at BIGINT, 
	pool TEXT NOT NULL, 
	gpus INTEGER NOT NULL, 
	PRIMARY KEY (endpoint, site, starts_at)
);
CREATE INDEX ix_endpoint_loads_ends_at ON endpoint_loads (ends_at);
CREATE TABLE endpoint_minutes (
	endpoint TEXT NOT NULL, 
	starts_at BIGINT NOT NULL, 
	requests DOUBLE PRECISION, 
	queued DOUBLE PRECISION, 
	errors DOUBLE PRECISION, 
	p95_ms DOUBLE PRECISION, 
	p99_ms DOUBLE PRECISION, 
	PRIMARY KEY (endpoint, starts_at)
);
CREATE TABLE cold_starts (
	endpoint TEXT NOT NULL, 
	site TEXT NOT NULL, 
	pod TEXT NOT NULL, 
	started_at BIGINT NOT NULL, 
	seconds DOUBLE PRECISION NOT NULL, 
	PRIMARY KEY (endpoint, site, pod, started_at)
);
CREATE TABLE wakes (
	endpoint TEXT NOT NULL, 
	asked_at BIGINT NOT NULL, 
	until BIGINT NOT NULL, 
	replicas INTEGER, 
	reason TEXT NOT NULL, 
	PRIMARY KEY (endpoint)
);
CREATE TABLE scaling_states (
	endpoint TEXT NOT NULL, 
	state TEXT NOT NULL, 
	PRIMARY KEY (endpoint)
);
CREATE TABLE submissions (
	id TEXT NOT NULL, 
	source TEXT NOT NULL, 
	sender TEXT NOT NULL, 
	accepted_at BIGINT NOT NULL, 
	stage TEXT NOT NULL, 
	run_id TEXT, 
	detail TEXT NOT NULL, 
	body TEXT NOT NULL, 
	team TEXT, 
	name TEXT, 
	image TEXT, 
	PRIMARY KEY (id)
);
CREATE INDEX ix_submissions_stage ON submissions (stage);
CREATE INDEX ix_submissions_accepted_at ON submissions (accepted_at);
CREATE TABLE idempotency_keys (
	id TEXT NOT NULL, 
	digest TEXT NOT NULL, 
	expires_at BIGINT NOT NULL, 
	answer TEXT NOT NULL, 
	PRIMARY KEY (id)
);
CREATE INDEX ix_idempotency_keys_expires_at ON idempotency_keys (expires_at);
CREATE TABLE queue_states (
	conn_id TEXT NOT NULL, 
	looked_at BIGINT NOT NULL, 
	ready INTEGER, 
	dead INTEGER, 
	PRIMARY KEY (conn_id)
);
CREATE TABLE reviews (
	id TEXT NOT NULL, 
	made_at BIGINT NOT NULL, 
	verdict TEXT NOT NULL, 
	proposal TEXT, 
	outcome TEXT, 
	report TEXT NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE endpoint_sites (
	endpoint TEXT NOT NULL, 
	site TEXT NOT NULL, 
	pool TEXT, 
	gpus INTEGER NOT NULL, 
	booked INTEGER NOT NULL, 
	replicas INTEGER, 
	ready INTEGER, 
	observed_at BIGINT, 
	cold_start_seconds DOUBLE PRECISION, 
	kept INTEGER NOT NULL, 
	stranded_at BIGINT, 
	is_origin BOOLEAN NOT NULL, 
	PRIMARY KEY (endpoint, site)
);
CREATE TABLE found_endpoints (
	name TEXT NOT NULL, 
	seen_at BIGINT NOT NULL, 
	endpoint TEXT NOT NULL, 
	PRIMARY KEY (name)
);
CREATE TABLE endpoint_decisions (
	id BIGSERIAL NOT NULL, 
	endpoint TEXT NOT NULL, 
	topic TEXT NOT NULL, 
	action TEXT NOT NULL, 
	made_at BIGINT NOT NULL, 
	confirmed_at BIGINT NOT NULL, 
	decision TEXT NOT NULL, 
	PRIMARY KEY (id)
);
CREATE INDEX ix_endpoint_decisions_confirmed_at ON endpoint_decisions (confirmed_at);
CREATE INDEX endpoint_decisions_by_topic ON endpoint_decisions (endpoint, topic, id);
CREATE TABLE migrations (
	id TEXT NOT NULL, 
	endpoint TEXT NOT NULL, 
	number BIGINT NOT NULL, 
	locks TEXT, 
	by_hand BOOLEAN NOT NULL, 
	unfinished BOOLEAN NOT NULL, 
	state TEXT NOT NULL, 
	started_at BIGINT NOT NULL, 
	migration TEXT NOT NULL, 
	PRIMARY KEY (id)
);
CREATE INDEX ix_migrations_number ON migrations (number);
CREATE UNIQUE INDEX migrations_lock ON migrations (locks);
CREATE INDEX ix_migrations_unfinished ON migrations (unfinished);
CREATE INDEX migrations_by_endpoint ON migrations (endpoint, number);
CREATE TABLE move_orders (
	run_id TEXT NOT NULL, 
	endpoint TEXT NOT NULL, 
	made_at BIGINT NOT NULL, 
	move TEXT NOT NULL, 
	PRIMARY KEY (run_id)
);
CREATE INDEX ix_move_orders_made_at ON move_orders (made_at);
CREATE TABLE unshed_loads (
	id TEXT NOT NULL, 
	site TEXT NOT NULL, 
	seen_at BIGINT NOT NULL, 
	announced_at BIGINT, 
	hooked_at BIGINT, 
	load TEXT NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE ledger (
	id INTEGER NOT NULL, 
	revision BIGINT NOT NULL, 
	config_id TEXT, 
	planned_at BIGINT, 
	memory TEXT, 
	PRIMARY KEY (id)
);
CREATE TABLE configs (
	id TEXT NOT NULL, 
	policy_hash TEXT NOT NULL, 
	fleet TEXT NOT NULL, 
	policy TEXT NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE jobs (
	id TEXT NOT NULL, 
	dag_id TEXT NOT NULL, 
	task_id TEXT NOT NULL, 
	state TEXT NOT NULL, 
	submitted_at BIGINT NOT NULL, 
	at_risk BOOLEAN NOT NULL, 
	stop_reason TEXT, 
	request TEXT NOT NULL, 
	remaining TEXT NOT NULL, 
	stagger_seconds INTEGER DEFAULT '0' NOT NULL, 
	team TEXT, 
	name TEXT, 
	image TEXT, 
	submitter TEXT, 
	cancel_reason TEXT, 
	PRIMARY KEY (id)
);
CREATE INDEX ix_jobs_submitted_at ON jobs (submitted_at);
CREATE INDEX jobs_by_task ON jobs (dag_id, task_id, submitted_at);
CREATE INDEX ix_jobs_state ON jobs (state);
CREATE INDEX jobs_turns ON jobs (state, id, stagger_seconds);
CREATE TABLE pool_states (
	site TEXT NOT NULL, 
	pool TEXT NOT NULL, 
	observed_at BIGINT NOT NULL, 
	state TEXT NOT NULL, 
	PRIMARY KEY (site, pool)
);
CREATE TABLE signals (
	zone TEXT NOT NULL, 
	signal TEXT NOT NULL, 
	starts_at BIGINT NOT NULL, 
	known_at BIGINT NOT NULL, 
	ends_at BIGINT NOT NULL, 
	value DOUBLE PRECISION NOT NULL, 
	source TEXT NOT NULL, 
	PRIMARY KEY (zone, signal, starts_at, known_at)
);
CREATE INDEX signals_by_end ON signals (zone, signal, ends_at);
CREATE TABLE forecasts (
	zone TEXT NOT NULL, 
	signal TEXT NOT NULL, 
	source TEXT NOT NULL, 
	issued_at BIGINT NOT NULL, 
	starts_at BIGINT NOT NULL, 
	ends_at BIGINT NOT NULL, 
	mean DOUBLE PRECISION NOT NULL, 
	p10 DOUBLE PRECISION, 
	p50 DOUBLE PRECISION, 
	p90 DOUBLE PRECISION, 
	PRIMARY KEY (zone, signal, source, issued_at, starts_at)
);
CREATE TABLE forecast_models (
	zone TEXT NOT NULL, 
	signal TEXT NOT NULL, 
	issued_at BIGINT NOT NULL, 
	method TEXT NOT NULL, 
	fallback TEXT, 
	typical DOUBLE PRECISION, 
	model TEXT NOT NULL, 
	PRIMARY KEY (zone, signal)
);
CREATE TABLE forecast_errors (
	zone TEXT NOT NULL, 
	signal TEXT NOT NULL, 
	source TEXT NOT NULL, 
	lead_hours INTEGER NOT NULL, 
	scored_at BIGINT NOT NULL, 
	points INTEGER NOT NULL, 
	mean_absolute_error DOUBLE PRECISION NOT NULL, 
	coverage DOUBLE PRECISION, 
	PRIMARY KEY (zone, signal, source, lead_hours)
);
CREATE TABLE feeds (
	name TEXT NOT NULL, 
	tried_at BIGINT NOT NULL, 
	succeeded_at BIGINT, 
	setup TEXT, 
	error TEXT, 
	PRIMARY KEY (name)
);
CREATE TABLE feed_series (
	feed TEXT NOT NULL, 
	zone TEXT NOT NULL, 
	signal TEXT NOT NULL, 
	ends_at BIGINT NOT NULL, 
	PRIMARY KEY (feed, zone, signal)
);
CREATE TABLE grid_events (
	source TEXT NOT NULL, 
	id TEXT NOT NULL, 
	starts_at BIGINT NOT NULL, 
	ends_at BIGINT NOT NULL, 
	known_at BIGINT NOT NULL, 
	zone TEXT, 
	site TEXT, 
	stress TEXT, 
	limit_kw DOUBLE PRECISION, 
	surcharge_usd_per_mwh DOUBLE PRECISION, 
	reason TEXT NOT NULL, 
	PRIMARY KEY (source, id, starts_at)
);
CREATE INDEX ix_grid_events_ends_at ON grid_events (ends_at);
CREATE TABLE turns (
	name TEXT NOT NULL, 
	next_at DOUBLE PRECISION NOT NULL, 
	PRIMARY KEY (name)
);
CREATE TABLE power_sources (
	source TEXT NOT NULL, 
	site TEXT NOT NULL, 
	pool TEXT NOT NULL, 
	gpu TEXT NOT NULL, 
	read_until BIGINT NOT NULL, 
	last_reading_at BIGINT, 
	watts DOUBLE PRECISION, 
	PRIMARY KEY (source)
);
CREATE TABLE pool_power (
	source TEXT NOT NULL, 
	starts_at BIGINT NOT NULL, 
	ends_at BIGINT NOT NULL, 
	gpus INTEGER NOT NULL, 
	watts DOUBLE PRECISION NOT NULL, 
	PRIMARY KEY (source, starts_at)
);
CREATE TABLE pod_power (
	site TEXT NOT NULL, 
	namespace TEXT NOT NULL, 
	pod TEXT NOT NULL, 
	starts_at BIGINT NOT NULL, 
	source TEXT NOT NULL, 
	ends_at BIGINT NOT NULL, 
	gpus INTEGER NOT NULL, 
	watts DOUBLE PRECISION NOT NULL, 
	PRIMARY KEY (site, namespace, pod, starts_at, source)
);
CREATE INDEX pod_power_by_start ON pod_power (starts_at, source);
CREATE TABLE baseline_queue (
	sequence BIGSERIAL NOT NULL, 
	job_id TEXT NOT NULL, 
	ready_at BIGINT NOT NULL, 
	shifted BOOLEAN NOT NULL, 
	stale BOOLEAN NOT NULL, 
	final BOOLEAN NOT NULL, 
	awaits TEXT, 
	due_at BIGINT, 
	PRIMARY KEY (sequence), 
	UNIQUE (job_id), 
	FOREIGN KEY(job_id) REFERENCES jobs (id)
);
CREATE INDEX ix_baseline_queue_due_at ON baseline_queue (due_at);
CREATE INDEX ix_baseline_queue_stale ON baseline_queue (stale);
CREATE INDEX baseline_queue_in_order ON baseline_queue (final, ready_at, sequence);
CREATE TABLE usages (
	job_id TEXT NOT NULL, 
	schedule TEXT NOT NULL, 
	number INTEGER NOT NULL, 
	site TEXT NOT NULL, 
	pool TEXT NOT NULL, 
	starts_at BIGINT NOT NULL, 
	ends_at BIGINT NOT NULL, 
	gpus INTEGER NOT NULL, 
	width INTEGER NOT NULL, 
	kw DOUBLE PRECISION NOT NULL, 
	team TEXT, 
	nodes INTEGER NOT NULL, 
	energy_usd DOUBLE PRECISION, 
	demand_usd DOUBLE PRECISION, 
	rent_usd DOUBLE PRECISION, 
	egress_usd DOUBLE PRECISION, 
	carbon_kg DOUBLE PRECISION, 
	PRIMARY KEY (job_id, schedule, number), 
	FOREIGN KEY(job_id) REFERENCES jobs (id)
);
CREATE INDEX ix_usages_ends_at ON usages (ends_at);
CREATE TABLE rollout_groups (
	job_id TEXT NOT NULL, 
	share INTEGER NOT NULL, 
	unit TEXT NOT NULL, 
	shifted BOOLEAN NOT NULL, 
	deadline BIGINT NOT NULL, 
	left_out TEXT, 
	by_hand BOOLEAN NOT NULL, 
	PRIMARY KEY (job_id), 
	FOREIGN KEY(job_id) REFERENCES jobs (id)
);
CREATE INDEX ix_rollout_groups_deadline ON rollout_groups (deadline);
CREATE TABLE shadow_jobs (
	job_id TEXT NOT NULL, 
	dag_id TEXT NOT NULL, 
	run_id TEXT NOT NULL, 
	submitted_at BIGINT NOT NULL, 
	job TEXT NOT NULL, 
	reason TEXT NOT NULL, 
	site TEXT, 
	pool TEXT, 
	starts_at BIGINT, 
	ends_at BIGINT, 
	due_at BIGINT, 
	settled BOOLEAN NOT NULL, 
	generated BOOLEAN, 
	late BOOLEAN, 
	would_be_late BOOLEAN, 
	added_wait_hours DOUBLE PRECISION, 
	cost_usd DOUBLE PRECISION, 
	carbon_kg DOUBLE PRECISION, 
	would_save_usd DOUBLE PRECISION, 
	would_save_kg DOUBLE PRECISION, 
	PRIMARY KEY (job_id), 
	FOREIGN KEY(job_id) REFERENCES jobs (id)
);
CREATE INDEX ix_shadow_jobs_due_at ON shadow_jobs (due_at);
CREATE INDEX ix_shadow_jobs_ends_at ON shadow_jobs (ends_at);
CREATE INDEX shadow_totals ON shadow_jobs (submitted_at, dag_id, settled, generated, would_save_usd, would_save_kg);
CREATE TABLE reservations (
	job_id TEXT NOT NULL, 
	site TEXT NOT NULL, 
	pool TEXT NOT NULL, 
	starts_at BIGINT NOT NULL, 
	ends_at BIGINT NOT NULL, 
	gpus INTEGER NOT NULL, 
	memory_gb DOUBLE PRECISION NOT NULL, 
	team TEXT, 
	claimed BOOLEAN NOT NULL, 
	nodes INTEGER DEFAULT '1' NOT NULL, 
	PRIMARY KEY (job_id), 
	FOREIGN KEY(job_id) REFERENCES jobs (id)
);
CREATE TABLE runs (
	job_id TEXT NOT NULL, 
	number INTEGER NOT NULL, 
	config_id TEXT NOT NULL, 
	outcome TEXT, 
	ended_at BIGINT, 
	run TEXT NOT NULL, 
	PRIMARY KEY (job_id, number), 
	FOREIGN KEY(job_id) REFERENCES jobs (id), 
	FOREIGN KEY(config_id) REFERENCES configs (id)
);
CREATE INDEX ix_runs_ended_at ON runs (ended_at);
CREATE INDEX runs_by_outcome ON runs (outcome, ended_at);
CREATE TABLE decisions (
	id BIGSERIAL NOT NULL, 
	job_id TEXT, 
	made_at BIGINT NOT NULL, 
	kind TEXT NOT NULL, 
	reason TEXT NOT NULL, 
	fallback TEXT, 
	policy_hash TEXT NOT NULL, 
	config_id TEXT NOT NULL, 
	options TEXT, 
	PRIMARY KEY (id), 
	FOREIGN KEY(job_id) REFERENCES jobs (id), 
	FOREIGN KEY(config_id) REFERENCES configs (id)
);
CREATE INDEX ix_decisions_job_id ON decisions (job_id);
CREATE INDEX decisions_by_kind ON decisions (kind, id);
CREATE TABLE receipts (
	job_id TEXT NOT NULL, 
	closed_at BIGINT NOT NULL, 
	site TEXT, 
	on_time BOOLEAN, 
	settled BOOLEAN NOT NULL, 
	generated BOOLEAN NOT NULL, 
	saving_usd DOUBLE PRECISION, 
	saving_kg DOUBLE PRECISION, 
	receipt TEXT NOT NULL, 
	dag_id TEXT, 
	estimated BOOLEAN, 
	cost_usd DOUBLE PRECISION, 
	carbon_kg DOUBLE PRECISION, 
	baseline_kind TEXT DEFAULT 'unqueued' NOT NULL, 
	team TEXT, 
	PRIMARY KEY (job_id), 
	FOREIGN KEY(job_id) REFERENCES jobs (id)
);
CREATE INDEX ix_receipts_closed_at ON receipts (closed_at);
CREATE INDEX ix_receipts_settled ON receipts (settled);
CREATE INDEX receipts_totals ON receipts (closed_at, dag_id, team, site, on_time, settled, generated, estimated, baseline_kind, saving_usd, saving_kg, cost_usd, carbon_kg, job_id);
CREATE TABLE experience (
	job_id TEXT NOT NULL, 
	closed_at BIGINT NOT NULL, 
	planned_seconds DOUBLE PRECISION NOT NULL, 
	real_seconds DOUBLE PRECISION NOT NULL, 
	failures INTEGER NOT NULL, 
	PRIMARY KEY (job_id), 
	FOREIGN KEY(job_id) REFERENCES jobs (id)
);
CREATE INDEX ix_experience_closed_at ON experience (closed_at);
CREATE TABLE stages (
	job_id TEXT NOT NULL, 
	pipeline TEXT NOT NULL, 
	name TEXT NOT NULL, 
	shard INTEGER NOT NULL, 
	shards INTEGER NOT NULL, 
	advance BOOLEAN NOT NULL, 
	gap_seconds INTEGER, 
	PRIMARY KEY (job_id), 
	FOREIGN KEY(job_id) REFERENCES jobs (id)
);
CREATE INDEX stages_by_pipeline ON stages (pipeline, name);
CREATE INDEX ix_stages_advance ON stages (advance);
-- rows.sql
SELECT setval('endpoint_decisions_id_seq', max(id)) FROM endpoint_decisions;
SELECT setval('shifting_pauses_id_seq', max(id)) FROM shifting_pauses;
SELECT setval('baseline_queue_sequence_seq', max(sequence)) FROM baseline_queue;
SELECT setval('decisions_id_seq', max(id)) FROM decisions;
