CREATE SCHEMA shoal;
CREATE TABLE shoal.checkpoint (
    "position" bigint NOT NULL,
    digest text NOT NULL,
    licenses json NOT NULL,
    version integer NOT NULL
);
CREATE TABLE shoal.cluster (
    config json NOT NULL
);
CREATE TABLE shoal.jobs (
    id bigint NOT NULL,
    attempt bigint NOT NULL,
    step bigint NOT NULL,
    latest boolean NOT NULL,
    array_id bigint NOT NULL,
    task bigint,
    tasks text NOT NULL COLLATE pg_catalog."C",
    throttle bigint NOT NULL,
    uid bigint NOT NULL,
    gid bigint NOT NULL,
    username text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    partition text NOT NULL COLLATE pg_catalog."C",
    account text NOT NULL COLLATE pg_catalog."C",
    state text NOT NULL COLLATE pg_catalog."C",
    outcome text NOT NULL COLLATE pg_catalog."C",
    reason text NOT NULL COLLATE pg_catalog."C",
    dependency text NOT NULL COLLATE pg_catalog."C",
    priority bigint NOT NULL,
    payer text NOT NULL COLLATE pg_catalog."C",
    planned_at bigint NOT NULL,
    planned_nodes text NOT NULL COLLATE pg_catalog."C",
    minutes bigint NOT NULL,
    submitted_at bigint NOT NULL,
    eligible_at bigint NOT NULL,
    started_at bigint NOT NULL,
    stopped_at bigint NOT NULL,
    ended_at bigint NOT NULL,
    paused_s bigint NOT NULL,
    nodes bigint NOT NULL,
    cpus bigint NOT NULL,
    head_cpus bigint NOT NULL,
    steps bigint NOT NULL,
    memory_mb bigint NOT NULL,
    gpus bigint NOT NULL,
    nodelist text NOT NULL COLLATE pg_catalog."C",
    hosts text[] NOT NULL,
    exit_code bigint NOT NULL,
    exit_signal bigint NOT NULL,
    cancelled_by bigint,
    spec json NOT NULL,
    facts json NOT NULL,
    timing json NOT NULL,
    stints json NOT NULL
);
ALTER TABLE ONLY shoal.jobs ALTER COLUMN id SET STATISTICS 20;
ALTER TABLE ONLY shoal.jobs ALTER COLUMN attempt SET STATISTICS 0;
ALTER TABLE ONLY shoal.jobs ALTER COLUMN step SET STATISTICS 0;
ALTER TABLE ONLY shoal.jobs ALTER COLUMN latest SET STATISTICS 0;
ALTER TABLE ONLY shoal.jobs ALTER COLUMN array_id SET STATISTICS 20;
ALTER TABLE ONLY shoal.jobs ALTER COLUMN task SET STATISTICS 0;
ALTER TABLE ONLY shoal.jobs ALTER COLUMN tasks SET STATISTICS 0;
ALTER TABLE ONLY shoal.jobs ALTER COLUMN throttle SET STATISTICS 0;
ALTER TABLE ONLY shoal.jobs ALTER COLUMN uid SET STATISTICS 20;
ALTER TABLE ONLY shoal.jobs ALTER COLUMN gid SET STATISTICS 0;
ALTER TABLE ONLY shoal.jobs ALTER COLUMN username SET STATISTICS 0;
ALTER TABLE ONLY shoal.jobs ALTER COLUMN name SET STATISTICS 0;
ALTER TABLE ONLY shoal.jobs ALTER COLUMN partition SET STATISTICS 0;
ALTER TABLE ONLY shoal.jobs ALTER COLUMN account SET STATISTICS 0;
ALTER TABLE ONLY shoal.jobs ALTER COLUMN state SET STATISTICS 20;
ALTER TABLE ONLY shoal.jobs ALTER COLUMN outcome SET STATISTICS 0;
ALTER TABLE ONLY shoal.jobs ALTER COLUMN reason SET STATISTICS 0;
ALTER TABLE ONLY shoal.jobs ALTER COLUMN dependency SET STATISTICS 0;
ALTER TABLE ONLY shoal.jobs ALTER COLUMN priority SET STATISTICS 0;
ALTER TABLE ONLY shoal.jobs ALTER COLUMN payer SET STATISTICS 0;
ALTER TABLE ONLY shoal.jobs ALTER COLUMN planned_at SET STATISTICS 0;
ALTER TABLE ONLY shoal.jobs ALTER COLUMN planned_nodes SET STATISTICS 0;
ALTER TABLE ONLY shoal.jobs ALTER COLUMN minutes SET STATISTICS 0;
ALTER TABLE ONLY shoal.jobs ALTER COLUMN submitted_at SET STATISTICS 0;
ALTER TABLE ONLY shoal.jobs ALTER COLUMN eligible_at SET STATISTICS 0;
ALTER TABLE ONLY shoal.jobs ALTER COLUMN started_at SET STATISTICS 0;
ALTER TABLE ONLY shoal.jobs ALTER COLUMN stopped_at SET STATISTICS 0;
ALTER TABLE ONLY shoal.jobs ALTER COLUMN ended_at SET STATISTICS 20;
ALTER TABLE ONLY shoal.jobs ALTER COLUMN paused_s SET STATISTICS 0;
ALTER TABLE ONLY shoal.jobs ALTER COLUMN nodes SET STATISTICS 0;
ALTER TABLE ONLY shoal.jobs ALTER COLUMN cpus SET STATISTICS 0;
ALTER TABLE ONLY shoal.jobs ALTER COLUMN head_cpus SET STATISTICS 0;
ALTER TABLE ONLY shoal.jobs ALTER COLUMN steps SET STATISTICS 0;
ALTER TABLE ONLY shoal.jobs ALTER COLUMN memory_mb SET STATISTICS 0;
ALTER TABLE ONLY shoal.jobs ALTER COLUMN gpus SET STATISTICS 0;
ALTER TABLE ONLY shoal.jobs ALTER COLUMN nodelist SET STATISTICS 0;
ALTER TABLE ONLY shoal.jobs ALTER COLUMN hosts SET STATISTICS 0;
ALTER TABLE ONLY shoal.jobs ALTER COLUMN exit_code SET STATISTICS 0;
ALTER TABLE ONLY shoal.jobs ALTER COLUMN exit_signal SET STATISTICS 0;
ALTER TABLE ONLY shoal.jobs ALTER COLUMN cancelled_by SET STATISTICS 0;
ALTER TABLE ONLY shoal.jobs ALTER COLUMN spec SET STATISTICS 0;
ALTER TABLE ONLY shoal.jobs ALTER COLUMN facts SET STATISTICS 0;
ALTER TABLE ONLY shoal.jobs ALTER COLUMN timing SET STATISTICS 0;
ALTER TABLE ONLY shoal.jobs ALTER COLUMN stints SET STATISTICS 0;
CREATE TABLE shoal.nodes (
    name text NOT NULL,
    node json NOT NULL
);
CREATE TABLE shoal.steps (
    id bigint NOT NULL,
    attempt bigint NOT NULL,
    step bigint NOT NULL,
    latest boolean NOT NULL,
    array_id bigint NOT NULL,
    task bigint,
    tasks text NOT NULL COLLATE pg_catalog."C",
    throttle bigint NOT NULL,
    uid bigint NOT NULL,
    gid bigint NOT NULL,
    username text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    partition text NOT NULL COLLATE pg_catalog."C",
    account text NOT NULL COLLATE pg_catalog."C",
    state text NOT NULL COLLATE pg_catalog."C",
    outcome text NOT NULL COLLATE pg_catalog."C",
    reason text NOT NULL COLLATE pg_catalog."C",
    dependency text NOT NULL COLLATE pg_catalog."C",
    priority bigint NOT NULL,
    payer text NOT NULL COLLATE pg_catalog."C",
    planned_at bigint NOT NULL,
    planned_nodes text NOT NULL COLLATE pg_catalog."C",
    minutes bigint NOT NULL,
    submitted_at bigint NOT NULL,
    eligible_at bigint NOT NULL,
    started_at bigint NOT NULL,
    stopped_at bigint NOT NULL,
    ended_at bigint NOT NULL,
    paused_s bigint NOT NULL,
    nodes bigint NOT NULL,
    cpus bigint NOT NULL,
    head_cpus bigint NOT NULL,
    steps bigint NOT NULL,
    memory_mb bigint NOT NULL,
    gpus bigint NOT NULL,
    nodelist text NOT NULL COLLATE pg_catalog."C",
    hosts text[] NOT NULL,
    exit_code bigint NOT NULL,
    exit_signal bigint NOT NULL,
    cancelled_by bigint,
    spec json NOT NULL,
    facts json NOT NULL,
    timing json NOT NULL,
    stints json NOT NULL
);
ALTER TABLE ONLY shoal.steps ALTER COLUMN id SET STATISTICS 20;
ALTER TABLE ONLY shoal.steps ALTER COLUMN attempt SET STATISTICS 0;
ALTER TABLE ONLY shoal.steps ALTER COLUMN step SET STATISTICS 0;
ALTER TABLE ONLY shoal.steps ALTER COLUMN latest SET STATISTICS 0;
ALTER TABLE ONLY shoal.steps ALTER COLUMN array_id SET STATISTICS 20;
ALTER TABLE ONLY shoal.steps ALTER COLUMN task SET STATISTICS 0;
ALTER TABLE ONLY shoal.steps ALTER COLUMN tasks SET STATISTICS 0;
ALTER TABLE ONLY shoal.steps ALTER COLUMN throttle SET STATISTICS 0;
ALTER TABLE ONLY shoal.steps ALTER COLUMN uid SET STATISTICS 20;
ALTER TABLE ONLY shoal.steps ALTER COLUMN gid SET STATISTICS 0;
ALTER TABLE ONLY shoal.steps ALTER COLUMN username SET STATISTICS 0;
ALTER TABLE ONLY shoal.steps ALTER COLUMN name SET STATISTICS 0;
ALTER TABLE ONLY shoal.steps ALTER COLUMN partition SET STATISTICS 0;
ALTER TABLE ONLY shoal.steps ALTER COLUMN account SET STATISTICS 0;
ALTER TABLE ONLY shoal.steps ALTER COLUMN state SET STATISTICS 20;
ALTER TABLE ONLY shoal.steps ALTER COLUMN outcome SET STATISTICS 0;
ALTER TABLE ONLY shoal.steps ALTER COLUMN reason SET STATISTICS 0;
ALTER TABLE ONLY shoal.steps ALTER COLUMN dependency SET STATISTICS 0;
ALTER TABLE ONLY shoal.steps ALTER COLUMN priority SET STATISTICS 0;
ALTER TABLE ONLY shoal.steps ALTER COLUMN payer SET STATISTICS 0;
ALTER TABLE ONLY shoal.steps ALTER COLUMN planned_at SET STATISTICS 0;
ALTER TABLE ONLY shoal.steps ALTER COLUMN planned_nodes SET STATISTICS 0;
ALTER TABLE ONLY shoal.steps ALTER COLUMN minutes SET STATISTICS 0;
ALTER TABLE ONLY shoal.steps ALTER COLUMN submitted_at SET STATISTICS 0;
ALTER TABLE ONLY shoal.steps ALTER COLUMN eligible_at SET STATISTICS 0;
ALTER TABLE ONLY shoal.steps ALTER COLUMN started_at SET STATISTICS 0;
ALTER TABLE ONLY shoal.steps ALTER COLUMN stopped_at SET STATISTICS 0;
ALTER TABLE ONLY shoal.steps ALTER COLUMN ended_at SET STATISTICS 20;
ALTER TABLE ONLY shoal.steps ALTER COLUMN paused_s SET STATISTICS 0;
ALTER TABLE ONLY shoal.steps ALTER COLUMN nodes SET STATISTICS 0;
ALTER TABLE ONLY shoal.steps ALTER COLUMN cpus SET STATISTICS 0;
ALTER TABLE ONLY shoal.steps ALTER COLUMN head_cpus SET STATISTICS 0;
ALTER TABLE ONLY shoal.steps ALTER COLUMN steps SET STATISTICS 0;
ALTER TABLE ONLY shoal.steps ALTER COLUMN memory_mb SET STATISTICS 0;
ALTER TABLE ONLY shoal.steps ALTER COLUMN gpus SET STATISTICS 0;
ALTER TABLE ONLY shoal.steps ALTER COLUMN nodelist SET STATISTICS 0;
ALTER TABLE ONLY shoal.steps ALTER COLUMN hosts SET STATISTICS 0;
ALTER TABLE ONLY shoal.steps ALTER COLUMN exit_code SET STATISTICS 0;
ALTER TABLE ONLY shoal.steps ALTER COLUMN exit_signal SET STATISTICS 0;
ALTER TABLE ONLY shoal.steps ALTER COLUMN cancelled_by SET STATISTICS 0;
ALTER TABLE ONLY shoal.steps ALTER COLUMN spec SET STATISTICS 0;
ALTER TABLE ONLY shoal.steps ALTER COLUMN facts SET STATISTICS 0;
ALTER TABLE ONLY shoal.steps ALTER COLUMN timing SET STATISTICS 0;
ALTER TABLE ONLY shoal.steps ALTER COLUMN stints SET STATISTICS 0;
CREATE TABLE shoal.turns (
    "position" bigint NOT NULL,
    at double precision NOT NULL,
    topics text[] NOT NULL COLLATE pg_catalog."C"
);
INSERT INTO shoal.checkpoint VALUES (58, '67d5918ef1a8b881661c67712e303d6410079e91af9727e9d08ae6726921993c', '{}', 3);
INSERT INTO shoal.cluster VALUES ('{"nodes":[{"names":"n[01-03]","cpus":8,"sockets":2,"cores_per_socket":4,"memory_mb":32000,"features":["amd","ib"]},{"names":"hydra","cpus":8,"sockets":2,"cores_per_socket":4,"memory_mb":256000,"weight":10,"features":["intel"],"gres":[{"name":"gpu","model":"a40","count":2}]},{"names":"yodaxico","cpus":8,"sockets":2,"cores_per_socket":4,"memory_mb":64000,"weight":20,"features":["intel","ib"],"gres":[{"name":"gpu","model":"2080ti","count":4}]},{"names":"n03","cpus":8,"sockets":2,"cores_per_socket":4,"memory_mb":32000,"weight":2,"features":["amd","ib"]}],"partitions":[{"name":"normal","nodes":"n[01-03]","default":true,"max_minutes":7200,"default_minutes":120},{"name":"debug","nodes":"n01","max_minutes":20},{"name":"ialab","nodes":"hydra,yodaxico","max_minutes":1440,"default_memory":{"mb":4096,"per":"cpu"},"max_memory":{"mb":131072}},{"name":"Llong","nodes":"n[02-03]","max_minutes":20160,"default_minutes":10080},{"name":"closed","nodes":"n03","max_minutes":60,"allow_groups":["root"]}],"rules":{"cluster":"lab","prolog":"/bin/true","kill_wait_s":2},"first_job_id":1000000,"max_array_size":100001,"max_job_count":500000,"node_timeout_s":2,"default_memory":{"mb":1000,"per":"cpu"},"select_parameters":"CR_CORE_MEMORY","select_type":"select/cons_tres","enforce_limits":"ALL","gres_types":["gpu"],"licenses":[{"name":"matlab","count":2}],"mail_program":"/bin/true","scheduler_type":"sched/backfill","priority_type":"priority/multifactor","age_weight":1000,"fair_share_weight":10000,"partition_weight":1000,"qos_weight":2000,"preempt_type":"preempt/qos","preemption":"CANCEL"}');
INSERT INTO shoal.jobs VALUES (1000000, 0, -1, true, 1000000, NULL, '', 0, 0, 0, 'root', 'wrap', 'normal', 'root', 'CD', 'CD', 'None', '', 11000, '', 0, '', 120, 1798879479, 1798879479, 1798879479, 1798879479, 1798879479, 0, 1, 1, 1, 1, 1000, 0, 'n01', '{n01}', 0, 0, NULL, '{"name":"wrap","user":{"uid":0,"gid":0,"name":"root","group":"root"},"workdir":"/var/tmp/sample","payload":{"position":1,"id":"0-d6a754dfdbc8d3777cbd7629"},"resources":{},"partitions":["normal"],"dependency":{},"requeue":true,"mail_types":["END"],"account":"root","submit_dir":"/var/tmp/sample","submit_host":"sample","submit_session":28726,"asked_at":1798879479.904605}', '{"size":{"memory_mb":1000,"memory":{"mb":1000,"per":"cpu"}},"tasks":1,"head":{"node":"n01","tasks":1,"cpus":1,"memory_mb":1000},"by_node":[[1,1000]],"exit":{"usage":{"user_s":0.001665,"system_s":0.006162,"written_bytes":4096}},"derived":{"usage":{"user_s":0.001598,"system_s":0.0,"node":"n01"}}}', '{"trace":"00-dd4a53ebc34efc3474ff6863a9182671-e6fb17f1dab3a5c8-03","submitted":1798879479.9068527,"started":1798879479.9068527,"launched":1798879479.9192312,"ended":1798879479.941574,"recorded":1798898963.97307}', '[]');
INSERT INTO shoal.jobs VALUES (1000001, 0, -1, true, 1000001, 4, '', 2, 0, 0, 'root', 'swept', 'normal', 'root', 'CD', 'CD', 'None', '', 11000, '', 0, '', 120, 1798879479, 1798879479, 1798879480, 1798879480, 1798879480, 0, 1, 1, 1, 0, 1000, 0, 'n01', '{n01}', 0, 0, NULL, '{"name":"swept","user":{"uid":0,"gid":0,"name":"root","group":"root"},"workdir":"/var/tmp/sample","payload":{"position":3,"id":"0-450cd5a86930fa80e65c1e6c"},"resources":{},"partitions":["normal"],"dependency":{},"requeue":true,"account":"root","submit_dir":"/var/tmp/sample","submit_host":"sample","submit_session":28726,"asked_at":1798879479.964937}', '{"size":{"memory_mb":1000,"memory":{"mb":1000,"per":"cpu"}},"tasks":1,"head":{"node":"n01","tasks":1,"cpus":1,"memory_mb":1000},"by_node":[[1,1000]],"exit":{"usage":{"user_s":0.0,"system_s":0.001564}}}', '{"trace":"00-a6806f97b4c42be8aba160ab66c2f8f4-d4f1bb85604d0445-03","submitted":1798879479.966105,"started":1798879480.013944,"launched":1798879480.0202851,"ended":1798879480.0218444,"recorded":1798898963.97307}', '[]');
INSERT INTO shoal.jobs VALUES (1000002, 0, -1, true, 1000002, NULL, '', 0, 0, 0, 'root', 'wrap', 'normal', 'root', 'CD', 'CD', 'None', '', 11000, '', 0, '', 120, 1798879479, 1798879480, 1798879480, 1798879480, 1798879480, 0, 1, 1, 1, 0, 1000, 0, 'n01', '{n01}', 0, 0, NULL, '{"name":"wrap","user":{"uid":0,"gid":0,"name":"root","group":"root"},"workdir":"/var/tmp/sample","payload":{"position":4,"id":"0-201ff6779e77462560517985"},"resources":{},"partitions":["normal"],"dependency":{"conditions":[{"kind":"afterany","job":1000001,"whole_array":true}]},"requeue":true,"account":"root","submit_dir":"/var/tmp/sample","submit_host":"sample","submit_session":28726,"asked_at":1798879479.987995}', '{"size":{"memory_mb":1000,"memory":{"mb":1000,"per":"cpu"}},"tasks":1,"head":{"node":"n01","tasks":1,"cpus":1,"memory_mb":1000},"by_node":[[1,1000]],"exit":{"usage":{"user_s":0.001543,"system_s":0.0}}}', '{"trace":"00-4731f00307efeae49a218bf10d6437d7-c263ddba1b5eb391-03","submitted":1798879479.9891863,"started":1798879480.022219,"launched":1798879480.0268834,"ended":1798879480.0284128,"recorded":1798898963.97307}', '[]');
INSERT INTO shoal.jobs VALUES (1000003, 0, -1, true, 1000001, 1, '', 2, 0, 0, 'root', 'swept', 'normal', 'root', 'F', 'F', 'NonZeroExitCode', '', 11000, '', 0, '', 120, 1798879479, 1798879479, 1798879479, 1798879480, 1798879480, 0, 1, 1, 1, 0, 1000, 0, 'n01', '{n01}', 1, 0, NULL, '{"name":"swept","user":{"uid":0,"gid":0,"name":"root","group":"root"},"workdir":"/var/tmp/sample","payload":{"position":3,"id":"0-450cd5a86930fa80e65c1e6c"},"resources":{},"partitions":["normal"],"dependency":{},"requeue":true,"account":"root","submit_dir":"/var/tmp/sample","submit_host":"sample","submit_session":28726,"asked_at":1798879479.964937}', '{"size":{"memory_mb":1000,"memory":{"mb":1000,"per":"cpu"}},"tasks":1,"head":{"node":"n01","tasks":1,"cpus":1,"memory_mb":1000},"by_node":[[1,1000]],"exit":{"code":1,"usage":{"user_s":0.0,"system_s":0.0016}}}', '{"trace":"00-a6806f97b4c42be8aba160ab66c2f8f4-d4f1bb85604d0445-03","submitted":1798879479.966105,"started":1798879479.9965482,"launched":1798879480.003485,"ended":1798879480.0054688,"recorded":1798898963.97307}', '[]');
INSERT INTO shoal.jobs VALUES (1000004, 0, -1, true, 1000001, 2, '', 2, 0, 0, 'root', 'swept', 'normal', 'root', 'CD', 'CD', 'None', '', 11000, '', 0, '', 120, 1798879479, 1798879479, 1798879479, 1798879480, 1798879480, 0, 1, 1, 1, 0, 1000, 0, 'n01', '{n01}', 0, 0, NULL, '{"name":"swept","user":{"uid":0,"gid":0,"name":"root","group":"root"},"workdir":"/var/tmp/sample","payload":{"position":3,"id":"0-450cd5a86930fa80e65c1e6c"},"resources":{},"partitions":["normal"],"dependency":{},"requeue":true,"account":"root","submit_dir":"/var/tmp/sample","submit_host":"sample","submit_session":28726,"asked_at":1798879479.964937}', '{"size":{"memory_mb":1000,"memory":{"mb":1000,"per":"cpu"}},"tasks":1,"head":{"node":"n01","tasks":1,"cpus":1,"memory_mb":1000},"by_node":[[1,1000]],"exit":{"usage":{"user_s":0.001933,"system_s":0.0}}}', '{"trace":"00-a6806f97b4c42be8aba160ab66c2f8f4-d4f1bb85604d0445-03","submitted":1798879479.966105,"started":1798879479.9965482,"launched":1798879480.0101886,"ended":1798879480.0127697,"recorded":1798898963.97307}', '[]');
INSERT INTO shoal.jobs VALUES (1000005, 0, -1, true, 1000001, 3, '', 2, 0, 0, 'root', 'swept', 'normal', 'root', 'F', 'F', 'NonZeroExitCode', '', 11000, '', 0, '', 120, 1798879479, 1798879479, 1798879480, 1798879480, 1798879480, 0, 1, 1, 1, 0, 1000, 0, 'n01', '{n01}', 1, 0, NULL, '{"name":"swept","user":{"uid":0,"gid":0,"name":"root","group":"root"},"workdir":"/var/tmp/sample","payload":{"position":3,"id":"0-450cd5a86930fa80e65c1e6c"},"resources":{},"partitions":["normal"],"dependency":{},"requeue":true,"account":"root","submit_dir":"/var/tmp/sample","submit_host":"sample","submit_session":28726,"asked_at":1798879479.964937}', '{"size":{"memory_mb":1000,"memory":{"mb":1000,"per":"cpu"}},"tasks":1,"head":{"node":"n01","tasks":1,"cpus":1,"memory_mb":1000},"by_node":[[1,1000]],"exit":{"code":1,"usage":{"user_s":0.002172,"system_s":0.0}}}', '{"trace":"00-a6806f97b4c42be8aba160ab66c2f8f4-d4f1bb85604d0445-03","submitted":1798879479.966105,"started":1798879480.0058267,"launched":1798879480.0097442,"ended":1798879480.0125575,"recorded":1798898963.97307}', '[]');
INSERT INTO shoal.jobs VALUES (1000006, 0, -1, true, 1000006, NULL, '', 0, 0, 0, 'root', 'wrap', 'normal', 'root', 'CD', 'CD', 'None', '', 11000, '', 0, '', 120, 1798879480, 1798879480, 1798879480, 1798879480, 1798879480, 0, 1, 1, 1, 0, 1000, 0, 'n01', '{n01}', 0, 0, NULL, '{"name":"wrap","user":{"uid":0,"gid":0,"name":"root","group":"root"},"workdir":"/var/tmp/sample","payload":{"position":5,"id":"0-6397985932ba1a103f01fbd6"},"resources":{},"partitions":["normal"],"dependency":{"conditions":[{"kind":"afterany","job":1000002}]},"requeue":true,"account":"root","submit_dir":"/var/tmp/sample","submit_host":"sample","submit_session":28726,"asked_at":1798879480.008752}', '{"size":{"memory_mb":1000,"memory":{"mb":1000,"per":"cpu"}},"tasks":1,"head":{"node":"n01","tasks":1,"cpus":1,"memory_mb":1000},"by_node":[[1,1000]],"exit":{"usage":{"user_s":0.00153,"system_s":0.0}}}', '{"trace":"00-865f7f11febb843f2e33a199f7086e31-b645909498998992-03","submitted":1798879480.0098302,"started":1798879480.028839,"launched":1798879480.0337083,"ended":1798879480.035239,"recorded":1798898963.97307}', '[]');
INSERT INTO shoal.jobs VALUES (1000007, 0, -1, false, 1000007, NULL, '', 0, 0, 0, 'root', 'wrap', 'normal', 'root', 'RQ', 'RQ', 'None', '', 11000, '', 0, '', 120, 1798879480, 1798879480, 1798879480, 1798879480, 1798879480, 0, 2, 2, 1, 1, 2000, 0, 'n[01-02]', '{n01,n02}', 0, 15, NULL, '{"name":"wrap","user":{"uid":0,"gid":0,"name":"root","group":"root"},"workdir":"/var/tmp/sample","payload":{"position":6,"id":"0-5bcd0bf709ced6ab879ec9c5"},"resources":{"min_nodes":2,"max_nodes":2},"partitions":["normal"],"dependency":{},"requeue":true,"account":"root","submit_dir":"/var/tmp/sample","submit_host":"sample","submit_session":28726,"asked_at":1798879480.045718}', '{"size":{"nodes":2,"tasks":2,"cpus":2,"memory_mb":2000,"memory":{"mb":1000,"per":"cpu"}},"tasks":2,"head":{"node":"n01","tasks":1,"cpus":1,"memory_mb":1000},"by_node":[[1,1000],[1,1000]],"exit":{"signal":15,"usage":{"user_s":0.008126,"system_s":0.0,"rss_kb":200,"written_bytes":4096}},"derived":{"signal":9,"usage":{"user_s":0.003409,"system_s":0.0,"rss_kb":200,"tasks":2,"extremes":[{"value":100,"task":1,"node":"n02"},{"task":1,"node":"n02"},{"task":1,"node":"n02"},{"value":0.001655,"node":"n01"}]}}}', '{"trace":"00-56bdd9bad3bf8b4f45413d2dc711e389-854eda3418256a42-03","submitted":1798879480.0467799,"started":1798879480.0467799,"launched":1798879480.0579808,"ended":1798879480.6219294,"recorded":1798898963.97307}', '[]');
INSERT INTO shoal.jobs VALUES (1000007, 1, -1, true, 1000007, NULL, '', 0, 0, 0, 'root', 'wrap', 'normal', 'root', 'CA', 'CA', 'None', '', 11000, '', 0, '', 120, 1798879480, 1798879480, 1798879480, 1798879481, 1798879481, 0, 2, 2, 1, 1, 2000, 0, 'n[01-02]', '{n01,n02}', 0, 15, 0, '{"name":"wrap","user":{"uid":0,"gid":0,"name":"root","group":"root"},"workdir":"/var/tmp/sample","payload":{"position":6,"id":"0-5bcd0bf709ced6ab879ec9c5"},"resources":{"min_nodes":2,"max_nodes":2},"partitions":["normal"],"dependency":{},"requeue":true,"account":"root","submit_dir":"/var/tmp/sample","submit_host":"sample","submit_session":28726,"asked_at":1798879480.045718}', '{"size":{"nodes":2,"tasks":2,"cpus":2,"memory_mb":2000,"memory":{"mb":1000,"per":"cpu"}},"tasks":2,"head":{"node":"n01","tasks":1,"cpus":1,"memory_mb":1000},"by_node":[[1,1000],[1,1000]],"exit":{"signal":15,"usage":{"user_s":0.00164,"system_s":0.0,"rss_kb":104}},"derived":{"signal":15,"usage":{"user_s":0.001412,"system_s":0.001499,"rss_kb":200,"tasks":2,"extremes":[{"value":100,"node":"n01"},{"node":"n01"},{"node":"n01"},{"value":0.001412,"node":"n01"}]}}}', '{"trace":"00-56bdd9bad3bf8b4f45413d2dc711e389-854eda3418256a42-03","submitted":1798879480.625463,"started":1798879480.625463,"launched":1798879480.6311548,"ended":1798879481.6320424,"recorded":1798898963.97307}', '[]');
INSERT INTO shoal.jobs VALUES (1000008, 0, -1, true, 1000008, NULL, '', 0, 0, 0, 'root', 'wrap', 'normal', 'root', 'PR', 'PR', 'None', '', 11000, '', 0, '', 120, 1798879481, 1798879481, 1798879481, 1798879482, 1798879482, 0, 1, 8, 8, 0, 8000, 0, 'n01', '{n01}', 0, 15, NULL, '{"name":"wrap","user":{"uid":0,"gid":0,"name":"root","group":"root"},"workdir":"/var/tmp/sample","payload":{"position":9,"id":"0-fe55419ed95d1b7b22627206"},"resources":{"nodelist":"n01","exclusive":true},"partitions":["normal"],"dependency":{},"requeue":true,"account":"root","submit_dir":"/var/tmp/sample","submit_host":"sample","submit_session":28726,"asked_at":1798879481.684076}', '{"size":{"memory_mb":1000,"memory":{"mb":1000,"per":"cpu"}},"tasks":1,"head":{"node":"n01","tasks":1,"cpus":8,"memory_mb":8000},"by_node":[[8,8000]],"exit":{"signal":15,"usage":{"user_s":0.000544,"system_s":0.001881,"rss_kb":204}},"detail":"job 1000009 needed its resources"}', '{"trace":"00-819e9c80e6cacd21de8368297cca13b3-d8b76e23ee6341f0-03","submitted":1798879481.6855447,"started":1798879481.6855447,"launched":1798879481.691153,"ended":1798879482.2108936,"recorded":1798898963.97307}', '[]');
INSERT INTO shoal.jobs VALUES (1000009, 0, -1, true, 1000009, NULL, '', 0, 0, 0, 'root', 'wrap', 'normal', 'root', 'CD', 'CD', 'None', '', 13000, '', 0, '', 120, 1798879482, 1798879482, 1798879482, 1798879482, 1798879482, 0, 1, 1, 1, 0, 1000, 0, 'n01', '{n01}', 0, 0, NULL, '{"name":"wrap","user":{"uid":0,"gid":0,"name":"root","group":"root"},"workdir":"/var/tmp/sample","payload":{"position":10,"id":"0-55d4b10dd32aec60f39010da"},"resources":{"nodelist":"n01"},"partitions":["normal"],"dependency":{},"requeue":true,"account":"root","qos":"high","submit_dir":"/var/tmp/sample","submit_host":"sample","submit_session":28726,"asked_at":1798879482.209509}', '{"size":{"memory_mb":1000,"memory":{"mb":1000,"per":"cpu"}},"tasks":1,"head":{"node":"n01","tasks":1,"cpus":1,"memory_mb":1000},"by_node":[[1,1000]],"exit":{"usage":{"user_s":0.002066,"system_s":0.0}}}', '{"trace":"00-75e4ebf1e73d096bfffd770743a355a2-d36cf6594913c9bc-03","submitted":1798879482.2108936,"started":1798879482.2157967,"launched":1798879482.2210004,"ended":1798879482.2235608,"recorded":1798898963.97307}', '[]');
INSERT INTO shoal.jobs VALUES (1000010, 0, -1, true, 1000010, NULL, '', 0, 0, 0, 'root', 'wrap', 'ialab', 'root', 'PD', 'PD', 'JobHeldUser', '', 0, '', 0, '', 1440, 1798879482, 0, 0, 0, 0, 0, 1, 1, 0, 0, 4096, 1, '', '{}', 0, 0, NULL, '{"name":"wrap","user":{"uid":0,"gid":0,"name":"root","group":"root"},"workdir":"/var/tmp/sample","payload":{"position":11,"id":"0-4117fb5b385d96ad96767dbe"},"resources":{"gres":[{"name":"gpu"}]},"partitions":["ialab"],"dependency":{},"requeue":true,"account":"root","submit_dir":"/var/tmp/sample","submit_host":"sample","submit_session":28726,"asked_at":1798879482.271172}', '{"size":{"memory_mb":4096,"gpus":1,"memory":{"mb":4096,"per":"cpu"}},"tasks":1}', '{"trace":"00-9eaa9913575987543102e73d2f87102c-950c77ba8a9cbbfa-03","submitted":1798879482.2726471}', '[]');
INSERT INTO shoal.nodes VALUES ('n01', '{"name":"n01","responding":true,"host":{"boot_id":"77b9c701-fe36-4a32-af1b-fc48cf93c495/b3c4df70eb77d671","name":"sample","arch":"x86_64","system":"Linux 7.3.0-fc-v793 #1 SMP PREEMPT_DYNAMIC Tue Jan  1 00:00:00 UTC 1980","version":"0.1.0","booted_at":1798864377,"agent_started_at":1798879479},"busy_at":1798879482}');
INSERT INTO shoal.nodes VALUES ('yodaxico', '{"name":"yodaxico","responding":true,"host":{"boot_id":"77b9c701-fe36-4a32-af1b-fc48cf93c495/b3c4df70eb77d671","name":"sample","arch":"x86_64","system":"Linux 7.3.0-fc-v793 #1 SMP PREEMPT_DYNAMIC Tue Jan  1 00:00:00 UTC 1980","version":"0.1.0","booted_at":1798864377,"agent_started_at":1798879479},"busy_at":1798879479}');
INSERT INTO shoal.nodes VALUES ('n02', '{"name":"n02","responding":true,"host":{"boot_id":"77b9c701-fe36-4a32-af1b-fc48cf93c495/b3c4df70eb77d671","name":"sample","arch":"x86_64","system":"Linux 7.3.0-fc-v793 #1 SMP PREEMPT_DYNAMIC Tue Jan  1 00:00:00 UTC 1980","version":"0.1.0","booted_at":1798864377,"agent_started_at":1798879479},"busy_at":1798879481}');
INSERT INTO shoal.nodes VALUES ('hydra', '{"name":"hydra","responding":true,"host":{"boot_id":"77b9c701-fe36-4a32-af1b-fc48cf93c495/b3c4df70eb77d671","name":"sample","arch":"x86_64","system":"Linux 7.3.0-fc-v793 #1 SMP PREEMPT_DYNAMIC Tue Jan  1 00:00:00 UTC 1980","version":"0.1.0","booted_at":1798864377,"agent_started_at":1798879479},"busy_at":1798879479}');
INSERT INTO shoal.nodes VALUES ('n03', '{"name":"n03","status":"drain","reason":"fan","reason_by":"root","reason_at":1798879482,"responding":true,"host":{"boot_id":"77b9c701-fe36-4a32-af1b-fc48cf93c495/b3c4df70eb77d671","name":"sample","arch":"x86_64","system":"Linux 7.3.0-fc-v793 #1 SMP PREEMPT_DYNAMIC Tue Jan  1 00:00:00 UTC 1980","version":"0.1.0","booted_at":1798864377,"agent_started_at":1798879479},"busy_at":1798879479}');
INSERT INTO shoal.steps VALUES (1000000, 0, 0, true, 1000000, NULL, '', 0, 0, 0, 'root', 'true', 'normal', 'root', 'CD', 'CD', 'None', '', 11000, '', 0, '', 4294967295, 1798879479, 1798879479, 1798879479, 1798879479, 1798879479, 0, 1, 1, 1, 1, 1000, 0, 'n01', '{n01}', 0, 0, NULL, '{"name":"wrap","user":{"uid":0,"gid":0,"name":"root","group":"root"},"workdir":"/var/tmp/sample","payload":{"position":1,"id":"0-d6a754dfdbc8d3777cbd7629"},"resources":{},"partitions":["normal"],"dependency":{},"requeue":true,"mail_types":["END"],"account":"root","submit_dir":"/var/tmp/sample","submit_host":"sample","submit_session":28726,"asked_at":1798879479.904605}', '{"size":{},"tasks":1,"exit":{"usage":{"user_s":0.001598,"system_s":0.0,"node":"n01"}}}', '{"trace":"00-dd4a53ebc34efc3474ff6863a9182671-e6fb17f1dab3a5c8-03","started":1798879479.927368,"ended":1798879479.9373472}', '[]');
INSERT INTO shoal.steps VALUES (1000007, 0, 0, false, 1000007, NULL, '', 0, 0, 0, 'root', 'sleep', 'normal', 'root', 'CA', 'CA', 'None', '', 11000, '', 0, '', 4294967295, 1798879480, 1798879480, 1798879480, 1798879480, 1798879480, 0, 2, 2, 1, 1, 2000, 0, 'n[01-02]', '{n01,n02}', 0, 9, 0, '{"name":"wrap","user":{"uid":0,"gid":0,"name":"root","group":"root"},"workdir":"/var/tmp/sample","payload":{"position":6,"id":"0-5bcd0bf709ced6ab879ec9c5"},"resources":{"min_nodes":2,"max_nodes":2},"partitions":["normal"],"dependency":{},"requeue":true,"account":"root","submit_dir":"/var/tmp/sample","submit_host":"sample","submit_session":28726,"asked_at":1798879480.045718}', '{"size":{},"tasks":2,"exit":{"signal":9,"usage":{"user_s":0.003409,"system_s":0.0,"rss_kb":200,"tasks":2,"extremes":[{"value":100,"task":1,"node":"n02"},{"task":1,"node":"n02"},{"task":1,"node":"n02"},{"value":0.001655,"node":"n01"}]}}}', '{"trace":"00-56bdd9bad3bf8b4f45413d2dc711e389-854eda3418256a42-03","started":1798879480.0675924,"ended":1798879480.5967603}', '[]');
INSERT INTO shoal.steps VALUES (1000007, 1, 0, true, 1000007, NULL, '', 0, 0, 0, 'root', 'sleep', 'normal', 'root', 'CA', 'CA', 'None', '', 11000, '', 0, '', 4294967295, 1798879480, 1798879480, 1798879480, 1798879481, 1798879481, 0, 2, 2, 1, 1, 2000, 0, 'n[01-02]', '{n01,n02}', 0, 15, NULL, '{"name":"wrap","user":{"uid":0,"gid":0,"name":"root","group":"root"},"workdir":"/var/tmp/sample","payload":{"position":6,"id":"0-5bcd0bf709ced6ab879ec9c5"},"resources":{"min_nodes":2,"max_nodes":2},"partitions":["normal"],"dependency":{},"requeue":true,"account":"root","submit_dir":"/var/tmp/sample","submit_host":"sample","submit_session":28726,"asked_at":1798879480.045718}', '{"size":{},"tasks":2,"exit":{"signal":15,"usage":{"user_s":0.001412,"system_s":0.001499,"rss_kb":200,"tasks":2,"extremes":[{"value":100,"node":"n01"},{"node":"n01"},{"node":"n01"},{"value":0.001412,"node":"n01"}]}}}', '{"trace":"00-56bdd9bad3bf8b4f45413d2dc711e389-854eda3418256a42-03","started":1798879480.6392074,"ended":1798879481.640812}', '[]');
INSERT INTO shoal.turns VALUES (1, 1798879479.261978, '{type:scheduler.started}');
INSERT INTO shoal.turns VALUES (2, 1798879479.2711277, '{type:cluster.configured}');
INSERT INTO shoal.turns VALUES (3, 1798879479.2891624, '{node:hydra,type:nodes.registered,node:n01,node:yodaxico,node:n02,node:n03}');
INSERT INTO shoal.turns VALUES (4, 1798879479.9068527, '{type:request.answered,user:0,node:n01,job:1000000,type:job.started,type:job.submitted}');
INSERT INTO shoal.turns VALUES (5, 1798879479.927368, '{type:request.answered,user:0,type:step.started,node:n01,job:1000000}');
INSERT INTO shoal.turns VALUES (6, 1798879479.9376895, '{type:step.exited,job:1000000,node:n01,user:0}');
INSERT INTO shoal.turns VALUES (7, 1798879479.9417, '{job:1000000,node:n01,user:0,type:step.vacated}');
INSERT INTO shoal.turns VALUES (8, 1798879479.943064, '{user:0,node:n01,job:1000000,type:job.script_exited,type:jobs.ending}');
INSERT INTO shoal.turns VALUES (9, 1798879479.9439468, '{type:mail.queued,user:0,type:job.node_vacated,node:n01,job:1000000}');
INSERT INTO shoal.turns VALUES (10, 1798879479.949854, '{type:mail.settled,type:request.answered}');
INSERT INTO shoal.turns VALUES (11, 1798879479.966105, '{type:request.answered,user:0,type:jobs.held,type:jobs.waiting,job:1000001,type:job.submitted}');
INSERT INTO shoal.turns VALUES (12, 1798879479.9735982, '{type:array.throttled,type:request.answered,user:0,job:1000001}');
INSERT INTO shoal.turns VALUES (13, 1798879479.9812725, '{user:0,type:request.answered,type:job.updated,job:1000001}');
INSERT INTO shoal.turns VALUES (14, 1798879479.9891863, '{type:request.answered,user:0,type:jobs.waiting,job:1000002,type:job.submitted}');
INSERT INTO shoal.turns VALUES (15, 1798879479.9965482, '{type:request.answered,job:1000003,user:0,type:jobs.released,type:array.split,node:n01,job:1000001,type:job.started,type:jobs.waiting,job:1000004}');
INSERT INTO shoal.turns VALUES (16, 1798879480.0058267, '{job:1000003,job:1000005,user:0,type:job.node_vacated,type:array.split,node:n01,job:1000001,type:job.started,type:job.script_exited,type:jobs.ending}');
INSERT INTO shoal.turns VALUES (17, 1798879480.0098302, '{type:request.answered,user:0,type:jobs.waiting,job:1000006,type:job.submitted}');
INSERT INTO shoal.turns VALUES (18, 1798879480.013944, '{job:1000005,user:0,type:job.node_vacated,type:array.split,node:n01,job:1000001,type:job.started,type:job.script_exited,job:1000004,type:jobs.ending}');
INSERT INTO shoal.turns VALUES (19, 1798879480.022219, '{type:job.dependency_judged,user:0,type:job.node_vacated,node:n01,job:1000001,type:job.started,job:1000002,type:job.script_exited,type:jobs.ending}');
INSERT INTO shoal.turns VALUES (20, 1798879480.028839, '{type:job.dependency_judged,user:0,type:job.node_vacated,node:n01,job:1000006,type:job.started,job:1000002,type:job.script_exited,type:jobs.ending}');
INSERT INTO shoal.turns VALUES (21, 1798879480.0355952, '{user:0,type:job.node_vacated,node:n01,job:1000006,type:job.script_exited,type:jobs.ending}');
INSERT INTO shoal.turns VALUES (22, 1798879480.0467799, '{type:request.answered,user:0,node:n01,node:n02,type:job.started,type:job.submitted,job:1000007}');
INSERT INTO shoal.turns VALUES (23, 1798879480.0527573, '{job:1000007,type:job.node_prepared,node:n02,user:0}');
INSERT INTO shoal.turns VALUES (24, 1798879480.0675924, '{type:request.answered,user:0,type:step.started,node:n01,node:n02,job:1000007}');
INSERT INTO shoal.turns VALUES (25, 1798879480.5710456, '{job:1000007,type:request.answered,type:jobs.signalled,user:0}');
INSERT INTO shoal.turns VALUES (26, 1798879480.582385, '{job:1000007,type:request.answered,user:0,type:step.signalled}');
INSERT INTO shoal.turns VALUES (27, 1798879480.593747, '{job:1000007,type:step.stopping,type:request.answered,user:0}');
INSERT INTO shoal.turns VALUES (28, 1798879480.5977938, '{type:step.exited,job:1000007,node:n02,user:0}');
INSERT INTO shoal.turns VALUES (29, 1798879480.5995705, '{type:step.exited,node:n01,job:1000007,user:0}');
INSERT INTO shoal.turns VALUES (30, 1798879480.6035836, '{job:1000007,node:n02,user:0,type:step.vacated}');
INSERT INTO shoal.turns VALUES (31, 1798879480.605023, '{type:jobs.suspended,type:request.answered,type:step.vacated,user:0,node:n01,job:1000007}');
INSERT INTO shoal.turns VALUES (32, 1798879480.613894, '{job:1000007,type:request.answered,type:jobs.resumed,user:0}');
INSERT INTO shoal.turns VALUES (33, 1798879480.6219294, '{type:request.answered,user:0,type:jobs.requeued,job:1000007,type:jobs.ending}');
INSERT INTO shoal.turns VALUES (34, 1798879480.6242554, '{job:1000007,node:n02,user:0,type:job.node_vacated}');
INSERT INTO shoal.turns VALUES (35, 1798879480.625463, '{user:0,type:job.node_vacated,node:n01,node:n02,type:job.started,type:job.script_exited,job:1000007}');
INSERT INTO shoal.turns VALUES (36, 1798879480.6283476, '{job:1000007,type:job.node_prepared,node:n02,user:0}');
INSERT INTO shoal.turns VALUES (37, 1798879480.6392074, '{type:request.answered,user:0,type:step.started,node:n01,node:n02,job:1000007}');
INSERT INTO shoal.turns VALUES (38, 1798879481.6320424, '{job:1000007,type:request.answered,user:0,type:jobs.ending}');
INSERT INTO shoal.turns VALUES (39, 1798879481.6386445, '{type:step.exited,type:request.answered,user:0,type:step.stopping,node:n01,type:job.script_exited,job:1000007}');
INSERT INTO shoal.turns VALUES (40, 1798879481.640803, '{node:n01,job:1000007,user:0,type:step.vacated}');
INSERT INTO shoal.turns VALUES (41, 1798879481.643177, '{type:step.exited,job:1000007,node:n02,user:0}');
INSERT INTO shoal.turns VALUES (42, 1798879481.6455135, '{node:n01,job:1000007,user:0,type:job.node_vacated}');
INSERT INTO shoal.turns VALUES (43, 1798879481.6475542, '{job:1000007,node:n02,user:0,type:step.vacated}');
INSERT INTO shoal.turns VALUES (44, 1798879481.649289, '{job:1000007,node:n02,user:0,type:job.node_vacated}');
INSERT INTO shoal.turns VALUES (45, 1798879481.6507382, '{type:request.answered,user:0,type:policy.changed}');
INSERT INTO shoal.turns VALUES (46, 1798879481.6635783, '{type:request.answered,user:0,type:policy.changed}');
INSERT INTO shoal.turns VALUES (47, 1798879481.6761317, '{type:request.answered,user:0,type:policy.changed}');
INSERT INTO shoal.turns VALUES (48, 1798879481.6855447, '{type:request.answered,user:0,node:n01,job:1000008,type:job.started,type:job.submitted}');
INSERT INTO shoal.turns VALUES (49, 1798879482.2108936, '{type:request.answered,user:0,job:1000008,job:1000009,type:job.submitted,type:jobs.waiting,type:job.preempted,type:jobs.ending}');
INSERT INTO shoal.turns VALUES (50, 1798879482.2157967, '{user:0,type:job.node_vacated,node:n01,job:1000008,job:1000009,type:job.started,type:job.script_exited}');
INSERT INTO shoal.turns VALUES (51, 1798879482.2239778, '{user:0,type:job.node_vacated,node:n01,job:1000009,type:job.script_exited,type:jobs.ending}');
INSERT INTO shoal.turns VALUES (52, 1798879482.2348294, '{type:partition.updated,type:request.answered,user:0}');
INSERT INTO shoal.turns VALUES (53, 1798879482.2436874, '{node:n03,type:nodes.redefined,type:request.answered,user:0}');
INSERT INTO shoal.turns VALUES (54, 1798879482.2530913, '{node:n03,type:nodes.status_set,type:request.answered,user:0}');
INSERT INTO shoal.turns VALUES (55, 1798879482.2611144, '{type:request.answered,user:0,type:policy.changed}');
INSERT INTO shoal.turns VALUES (56, 1798879482.2726471, '{type:request.answered,user:0,type:jobs.held,type:jobs.waiting,type:job.submitted,job:1000010}');
INSERT INTO shoal.turns VALUES (57, 1798879484.3004448, '{type:nodes.status_set,node:hydra,node:n01,node:yodaxico,node:n02,node:n03,type:nodes.lost}');
INSERT INTO shoal.turns VALUES (58, 1798879486.367289, '{type:nodes.status_set,node:hydra,type:nodes.registered,node:n01,node:yodaxico,node:n02,node:n03}');
ALTER TABLE ONLY shoal.jobs
    ADD CONSTRAINT jobs_pkey PRIMARY KEY (id, attempt);
ALTER TABLE ONLY shoal.nodes
    ADD CONSTRAINT nodes_pkey PRIMARY KEY (name);
ALTER TABLE ONLY shoal.steps
    ADD CONSTRAINT steps_pkey PRIMARY KEY (id, attempt, step);
ALTER TABLE ONLY shoal.turns
    ADD CONSTRAINT turns_pkey PRIMARY KEY ("position");
CREATE INDEX jobs_array_id_idx ON shoal.jobs USING btree (array_id) WHERE (array_id <> id);
CREATE INDEX jobs_ended_at_idx ON shoal.jobs USING btree (ended_at);
CREATE INDEX jobs_state_idx ON shoal.jobs USING btree (state) WHERE (state = ANY (ARRAY['PD'::text, 'R'::text, 'S'::text, 'CG'::text]));
CREATE INDEX jobs_uid_ended_at_idx ON shoal.jobs USING btree (uid, ended_at);
CREATE INDEX turns_at_idx ON shoal.turns USING btree (at);
CREATE INDEX turns_topics_idx ON shoal.turns USING gin (topics);
