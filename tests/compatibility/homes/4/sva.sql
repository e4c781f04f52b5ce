PRAGMA page_size = 1024;
PRAGMA journal_mode = wal;
PRAGMA user_version = 4;
BEGIN TRANSACTION;
CREATE TABLE dependencies (
    after_id TEXT NOT NULL,
    job_id   TEXT NOT NULL,
    PRIMARY KEY (after_id, job_id)
) WITHOUT ROWID;
INSERT INTO "dependencies" VALUES('j6sy647n93','j8eefy2ad1');
CREATE TABLE events (
    seq      INTEGER PRIMARY KEY,
    type     TEXT NOT NULL,
    at       TEXT NOT NULL,
    job_id   TEXT NOT NULL,
    progress TEXT NOT NULL            -- at that moment. The whole job, if the job is forgotten
);
INSERT INTO "events" VALUES(1,'job.started','2026-12-30T02:16:24.029795Z','jefga97r96','{"state":"running","started_at":"2026-12-30T02:16:24.028803Z"}');
INSERT INTO "events" VALUES(2,'job.finished','2026-12-30T02:16:24.446589Z','jefga97r96','{"state":"succeeded","exit_code":0,"pid":29627,"started_at":"2026-12-30T02:16:24.028803Z","finished_at":"2026-12-30T02:16:24.441289Z","duration":0.011321,"cpu_seconds":0.002511,"max_rss":10919936,"output_bytes":5}');
INSERT INTO "events" VALUES(3,'job.started','2026-12-30T02:16:24.485074Z','jx2yyzj7g8','{"state":"running","started_at":"2026-12-30T02:16:24.480353Z"}');
INSERT INTO "events" VALUES(4,'job.finished','2026-12-30T02:16:24.530880Z','jx2yyzj7g8','{"state":"failed","exit_code":3,"pid":29630,"started_at":"2026-12-30T02:16:24.480353Z","finished_at":"2026-12-30T02:16:24.522446Z","duration":0.02147,"cpu_seconds":0.00219,"max_rss":11878400,"output_bytes":4}');
INSERT INTO "events" VALUES(5,'job.started','2026-12-30T02:16:24.579946Z','jhs7prwvzm','{"state":"running","started_at":"2026-12-30T02:16:24.579249Z"}');
INSERT INTO "events" VALUES(6,'job.finished','2026-12-30T02:16:24.610159Z','jhs7prwvzm','{"state":"failed","exit_code":137,"signal":9,"reason":"Ended by signal 9 (Killed).","pid":29631,"started_at":"2026-12-30T02:16:24.579249Z","finished_at":"2026-12-30T02:16:24.600571Z","duration":0.00267,"cpu_seconds":0.001827,"max_rss":11878400}');
INSERT INTO "events" VALUES(7,'job.started','2026-12-30T02:16:24.653662Z','j73v748v38','{"state":"running","started_at":"2026-12-30T02:16:24.652897Z"}');
INSERT INTO "events" VALUES(8,'job.finished','2026-12-30T02:16:24.915120Z','j73v748v38','{"state":"timed_out","exit_code":143,"signal":15,"reason":"Stopped at its time limit of 0.2 s.","pid":29632,"started_at":"2026-12-30T02:16:24.652897Z","finished_at":"2026-12-30T02:16:24.907396Z","duration":0.224796,"cpu_seconds":0.003547,"max_rss":11878400}');
INSERT INTO "events" VALUES(9,'job.started','2026-12-30T02:16:24.928347Z','jg530001f7','{"state":"running","started_at":"2026-12-30T02:16:24.923927Z"}');
INSERT INTO "events" VALUES(10,'job.finished','2026-12-30T02:16:25.002865Z','jg530001f7','{"state":"cancelled","exit_code":143,"signal":15,"reason":"Cancelled on request.","pid":29644,"started_at":"2026-12-30T02:16:24.923927Z","finished_at":"2026-12-30T02:16:25.001821Z","duration":0.069277,"cpu_seconds":0.004024,"max_rss":11878400}');
INSERT INTO "events" VALUES(11,'job.started','2026-12-30T02:16:25.013954Z','j3zy54fdsj','{"state":"running","started_at":"2026-12-30T02:16:25.013352Z"}');
INSERT INTO "events" VALUES(12,'job.finished','2026-12-30T02:16:25.314895Z','j3zy54fdsj','{"state":"lost","reason":"Its keeper was killed, alone or with its container, or its folder was deleted before it started, so nobody knows how it ended. It will not be run again.","pid":29650,"started_at":"2026-12-30T02:16:25.013352Z","finished_at":"2026-12-30T02:16:25.314829Z"}');
INSERT INTO "events" VALUES(13,'job.started','2026-12-30T02:16:25.326616Z','jprzsmrhmw','{"state":"running","started_at":"2026-12-30T02:16:25.325806Z"}');
INSERT INTO "events" VALUES(14,'job.finished','2026-12-30T02:16:25.392023Z','jprzsmrhmw','{"state":"succeeded","exit_code":0,"pid":29676,"started_at":"2026-12-30T02:16:25.325806Z","finished_at":"2026-12-30T02:16:25.381544Z","duration":0.038539,"cpu_seconds":0.00674,"max_rss":10936320,"output_bytes":300004,"dropped_bytes":237568}');
INSERT INTO "events" VALUES(15,'job.started','2026-12-30T02:16:25.421522Z','jd8yt46a0b','{"state":"running","started_at":"2026-12-30T02:16:25.420949Z"}');
INSERT INTO "events" VALUES(16,'job.finished','2026-12-30T02:16:25.445028Z','jd8yt46a0b','{"state":"succeeded","exit_code":0,"pid":29691,"started_at":"2026-12-30T02:16:25.420949Z","finished_at":"2026-12-30T02:16:25.440766Z","duration":0.012246,"cpu_seconds":0.003357,"max_rss":11763712,"output_bytes":8}');
INSERT INTO "events" VALUES(17,'job.queued','2026-12-30T02:16:25.470078Z','jzbcgem2n6','{"state":"queued"}');
INSERT INTO "events" VALUES(18,'job.finished','2026-12-30T02:16:25.470215Z','jzbcgem2n6','{"state":"skipped","reason":"It was to run after job jx2yyzj7g8, which ended as failed.","finished_at":"2026-12-30T02:16:25.470110Z"}');
INSERT INTO "events" VALUES(19,'job.started','2026-12-30T02:16:25.517773Z','jqhfwvp040','{"state":"running","started_at":"2026-12-30T02:16:25.516966Z"}');
INSERT INTO "events" VALUES(20,'job.queued','2026-12-30T02:16:25.538946Z','jqhfwvp040','{"state":"queued","reason":"Attempt 1 of 2 failed. Exit code 1.","due_at":"2026-12-30T02:16:25.538885Z","attempt":2}');
INSERT INTO "events" VALUES(21,'job.started','2026-12-30T02:16:25.553170Z','jqhfwvp040','{"state":"running","started_at":"2026-12-30T02:16:25.552869Z","attempt":2}');
INSERT INTO "events" VALUES(22,'job.finished','2026-12-30T02:16:25.592682Z','jqhfwvp040','{"state":"failed","exit_code":1,"pid":29703,"started_at":"2026-12-30T02:16:25.552869Z","finished_at":"2026-12-30T02:16:25.584829Z","duration":0.006813,"cpu_seconds":0.001913,"max_rss":11894784,"output_bytes":6,"attempt":2}');
INSERT INTO "events" VALUES(23,'job.started','2026-12-30T02:16:25.611424Z','jh34yr8991','{"state":"running","started_at":"2026-12-30T02:16:25.610921Z"}');
INSERT INTO "events" VALUES(24,'job.finished','2026-12-30T02:16:25.634169Z','jh34yr8991','{"state":"succeeded","exit_code":0,"pid":29706,"started_at":"2026-12-30T02:16:25.610921Z","finished_at":"2026-12-30T02:16:25.624568Z","duration":0.007027,"cpu_seconds":0.002011,"max_rss":11894784,"artifacts":[{"path":"file","location":"/the/home/jobs/jh34yr8991/artifacts/file","size":2,"sha256":"73cb3858a687a8494ca3323053016282f3dad39d42cf62ca4e79dda2aac7d9ac"}]}');
INSERT INTO "events" VALUES(25,'job.started','2026-12-30T02:16:25.666533Z','j7cvs0ax25','{"state":"running","started_at":"2026-12-30T02:16:25.665873Z"}');
INSERT INTO "events" VALUES(26,'job.finished','2026-12-30T02:16:25.764827Z','j7cvs0ax25','{"state":"cancelled","exit_code":143,"signal":15,"reason":"Cancelled on request.","pid":29709,"started_at":"2026-12-30T02:16:25.665873Z","finished_at":"2026-12-30T02:16:25.761239Z","duration":0.089339,"cpu_seconds":0.002969,"max_rss":11894784}');
INSERT INTO "events" VALUES(27,'job.started','2026-12-30T02:16:25.775684Z','j27hyrrrze','{"state":"running","started_at":"2026-12-30T02:16:25.772970Z"}');
INSERT INTO "events" VALUES(28,'job.finished','2026-12-30T02:16:25.798079Z','j27hyrrrze','{"state":"succeeded","exit_code":0,"pid":29723,"started_at":"2026-12-30T02:16:25.772970Z","finished_at":"2026-12-30T02:16:25.797191Z","duration":0.011782,"cpu_seconds":0.00246,"max_rss":11894784,"output_bytes":5}');
INSERT INTO "events" VALUES(29,'job.started','2026-12-30T02:16:25.818343Z','jbyz5rc91m','{"state":"running","started_at":"2026-12-30T02:16:25.817642Z"}');
INSERT INTO "events" VALUES(30,'job.finished','2026-12-30T02:16:25.842011Z','jbyz5rc91m','{"state":"succeeded","exit_code":0,"pid":29724,"started_at":"2026-12-30T02:16:25.817642Z","finished_at":"2026-12-30T02:16:25.841280Z","duration":0.010695,"cpu_seconds":0.002321,"max_rss":11894784}');
INSERT INTO "events" VALUES(31,'job.queued','2026-12-30T02:16:25.869123Z','jbs9qj2vhq','{"state":"queued","priority":3}');
INSERT INTO "events" VALUES(32,'job.queued','2026-12-30T02:16:25.896968Z','j7wwm5es54','{"state":"queued","due_at":"2027-12-30T02:16:25.896587Z"}');
INSERT INTO "events" VALUES(33,'job.started','2026-12-30T02:16:25.934902Z','j22j8kqppr','{"state":"running","started_at":"2026-12-30T02:16:25.934165Z"}');
INSERT INTO "events" VALUES(34,'job.started','2026-12-30T02:16:26.001064Z','j5sjegj873','{"state":"running","started_at":"2026-12-30T02:16:26.000423Z"}');
INSERT INTO "events" VALUES(35,'job.queued','2026-12-30T02:16:26.082794Z','j3fhsxt7jc','{"state":"queued"}');
INSERT INTO "events" VALUES(36,'job.finished','2026-12-30T02:16:26.112496Z','j3fhsxt7jc','{"state":"cancelled","reason":"Cancelled before it started.","finished_at":"2026-12-30T02:16:26.112338Z"}');
INSERT INTO "events" VALUES(37,'job.queued','2026-12-30T02:16:26.157856Z','j6sy647n93','{"state":"queued"}');
INSERT INTO "events" VALUES(38,'job.queued','2026-12-30T02:16:26.186300Z','jtm5xn1rgh','{"state":"queued"}');
INSERT INTO "events" VALUES(39,'job.queued','2026-12-30T02:16:26.218106Z','j8eefy2ad1','{"state":"queued"}');
CREATE TABLE jobs (
    number        INTEGER PRIMARY KEY,  -- its submission's, and so the order of acceptance
    id            TEXT NOT NULL UNIQUE,
    owner         TEXT NOT NULL,
    name          TEXT,
    queue         TEXT NOT NULL,        -- the queue whose slot it takes, or '' for a service
    work          BLOB NOT NULL,        -- digest of the command and the real directory
    first_id      TEXT,                 -- after a restart, the start of its chain of `previous_id`s
    state         TEXT NOT NULL,
    progress      TEXT NOT NULL,
    boot_id       TEXT,                 -- while it runs, the boot in which it started
    unread_seq    INTEGER,              -- its end or crash loop, until the owner acknowledges that
    -- Whether the inbox last showed it as a crash loop. An acknowledgement is then meant for that,
    -- and must not take a result that has come since.
    warning_shown INTEGER NOT NULL DEFAULT 0,
    finished_at   TEXT,
    finished_seq  INTEGER,
    disk          INTEGER,              -- about what its files take; null once they are removed
    measured      INTEGER               -- false while `disk` may be far off
);
INSERT INTO "jobs" VALUES(1,'jefga97r96','default','acknowledged','default',X'F344DE903021615076B6301A4D19B9A69016B2270BF94FE262DBECD38DB050CA',NULL,'succeeded','{"state":"succeeded","exit_code":0,"pid":29627,"started_at":"2026-12-30T02:16:24.028803Z","finished_at":"2026-12-30T02:16:24.441289Z","duration":0.011321,"cpu_seconds":0.002511,"max_rss":10919936,"output_bytes":5}',NULL,NULL,0,'2026-12-30T02:16:24.441289Z',2,16389,1);
INSERT INTO "jobs" VALUES(2,'jx2yyzj7g8','default','failed','default',X'CD46174825B3EE784254F019DC558B48C317EF93D25F6ACD7BFBD1E376BAE0E2',NULL,'failed','{"state":"failed","exit_code":3,"pid":29630,"started_at":"2026-12-30T02:16:24.480353Z","finished_at":"2026-12-30T02:16:24.522446Z","duration":0.02147,"cpu_seconds":0.00219,"max_rss":11878400,"output_bytes":4}',NULL,4,0,'2026-12-30T02:16:24.522446Z',4,24576,1);
INSERT INTO "jobs" VALUES(3,'jhs7prwvzm','default','signalled','default',X'F95D874050F29F3CF9B6D3ED1F44840F553D24C80A8DCEEC78E57A84828F72E2',NULL,'failed','{"state":"failed","exit_code":137,"signal":9,"reason":"Ended by signal 9 (Killed).","pid":29631,"started_at":"2026-12-30T02:16:24.579249Z","finished_at":"2026-12-30T02:16:24.600571Z","duration":0.00267,"cpu_seconds":0.001827,"max_rss":11878400}',NULL,6,0,'2026-12-30T02:16:24.600571Z',6,16384,1);
INSERT INTO "jobs" VALUES(4,'j73v748v38','default','timed out','default',X'DB97A0940E086FE64B8DD65BB666475447BEB72FAF597C5F0A6681D4B7B14BB9',NULL,'timed_out','{"state":"timed_out","exit_code":143,"signal":15,"reason":"Stopped at its time limit of 0.2 s.","pid":29632,"started_at":"2026-12-30T02:16:24.652897Z","finished_at":"2026-12-30T02:16:24.907396Z","duration":0.224796,"cpu_seconds":0.003547,"max_rss":11878400}',NULL,8,0,'2026-12-30T02:16:24.907396Z',8,16384,1);
INSERT INTO "jobs" VALUES(5,'jg530001f7','default','cancelled','default',X'DB97A0940E086FE64B8DD65BB666475447BEB72FAF597C5F0A6681D4B7B14BB9',NULL,'cancelled','{"state":"cancelled","exit_code":143,"signal":15,"reason":"Cancelled on request.","pid":29644,"started_at":"2026-12-30T02:16:24.923927Z","finished_at":"2026-12-30T02:16:25.001821Z","duration":0.069277,"cpu_seconds":0.004024,"max_rss":11878400}',NULL,10,0,'2026-12-30T02:16:25.001821Z',10,16384,1);
INSERT INTO "jobs" VALUES(6,'j3zy54fdsj','default','lost','default',X'DB97A0940E086FE64B8DD65BB666475447BEB72FAF597C5F0A6681D4B7B14BB9',NULL,'lost','{"state":"lost","reason":"Its keeper was killed, alone or with its container, or its folder was deleted before it started, so nobody knows how it ended. It will not be run again.","pid":29650,"started_at":"2026-12-30T02:16:25.013352Z","finished_at":"2026-12-30T02:16:25.314829Z"}',NULL,12,0,'2026-12-30T02:16:25.314829Z',12,12288,1);
INSERT INTO "jobs" VALUES(7,'jprzsmrhmw','default','dropped','default',X'99560A03292C7628F370DAD7B943DE4894A0FC353B97E37F68A92574C5184877',NULL,'succeeded','{"state":"succeeded","exit_code":0,"pid":29676,"started_at":"2026-12-30T02:16:25.325806Z","finished_at":"2026-12-30T02:16:25.381544Z","duration":0.038539,"cpu_seconds":0.00674,"max_rss":10936320,"output_bytes":300004,"dropped_bytes":237568}',NULL,14,0,'2026-12-30T02:16:25.381544Z',14,81920,1);
INSERT INTO "jobs" VALUES(8,'jd8yt46a0b','other owner','binary','default',X'BCA85D1F2AAD22493AD98D590CF54EBD53F165671B12CDFA09DA612D8A5CC957',NULL,'succeeded','{"state":"succeeded","exit_code":0,"pid":29691,"started_at":"2026-12-30T02:16:25.420949Z","finished_at":"2026-12-30T02:16:25.440766Z","duration":0.012246,"cpu_seconds":0.003357,"max_rss":11763712,"output_bytes":8}',NULL,16,0,'2026-12-30T02:16:25.440766Z',16,16392,1);
INSERT INTO "jobs" VALUES(9,'jzbcgem2n6','default','skipped','default',X'EB37CEBA83FEAF56E43B5A3F902C8EA0811F1517652110AEC8CFD38F4AB800F0',NULL,'skipped','{"state":"skipped","reason":"It was to run after job jx2yyzj7g8, which ended as failed.","finished_at":"2026-12-30T02:16:25.470110Z"}',NULL,18,0,'2026-12-30T02:16:25.470110Z',18,16384,1);
INSERT INTO "jobs" VALUES(10,'jqhfwvp040','default','retried','default',X'6FC3B365455A7F478C22155DF76247474FAB6062EEAE2CBBE1E78C92E1252ED8',NULL,'failed','{"state":"failed","exit_code":1,"pid":29703,"started_at":"2026-12-30T02:16:25.552869Z","finished_at":"2026-12-30T02:16:25.584829Z","duration":0.006813,"cpu_seconds":0.001913,"max_rss":11894784,"output_bytes":6,"attempt":2}',NULL,22,0,'2026-12-30T02:16:25.584829Z',22,40960,1);
INSERT INTO "jobs" VALUES(11,'jh34yr8991','default','with a result file','default',X'CA37C8FCD0907DE40054BEC4F316A7C5995C8E9586EF6B151C85434E6DED9AF9',NULL,'succeeded','{"state":"succeeded","exit_code":0,"pid":29706,"started_at":"2026-12-30T02:16:25.610921Z","finished_at":"2026-12-30T02:16:25.624568Z","duration":0.007027,"cpu_seconds":0.002011,"max_rss":11894784,"artifacts":[{"path":"file","location":"/the/home/jobs/jh34yr8991/artifacts/file","size":2,"sha256":"73cb3858a687a8494ca3323053016282f3dad39d42cf62ca4e79dda2aac7d9ac"}]}',NULL,24,0,'2026-12-30T02:16:25.624568Z',24,20480,1);
INSERT INTO "jobs" VALUES(12,'j7cvs0ax25','default','service','',X'DB97A0940E086FE64B8DD65BB666475447BEB72FAF597C5F0A6681D4B7B14BB9',NULL,'cancelled','{"state":"cancelled","exit_code":143,"signal":15,"reason":"Cancelled on request.","pid":29709,"started_at":"2026-12-30T02:16:25.665873Z","finished_at":"2026-12-30T02:16:25.761239Z","duration":0.089339,"cpu_seconds":0.002969,"max_rss":11894784}',NULL,26,0,'2026-12-30T02:16:25.761239Z',26,20480,1);
INSERT INTO "jobs" VALUES(13,'j27hyrrrze','default','first run','default',X'BE685E1C26C50B69D6155BD31C209D51791D6D2A72EFC8C6E70AA26D94DFAB62',NULL,'succeeded','{"state":"succeeded","exit_code":0,"pid":29723,"started_at":"2026-12-30T02:16:25.772970Z","finished_at":"2026-12-30T02:16:25.797191Z","duration":0.011782,"cpu_seconds":0.00246,"max_rss":11894784,"output_bytes":5}',NULL,28,0,'2026-12-30T02:16:25.797191Z',28,16389,1);
INSERT INTO "jobs" VALUES(14,'jbyz5rc91m','default','after any','default',X'EB37CEBA83FEAF56E43B5A3F902C8EA0811F1517652110AEC8CFD38F4AB800F0',NULL,'succeeded','{"state":"succeeded","exit_code":0,"pid":29724,"started_at":"2026-12-30T02:16:25.817642Z","finished_at":"2026-12-30T02:16:25.841280Z","duration":0.010695,"cpu_seconds":0.002321,"max_rss":11894784}',NULL,30,0,'2026-12-30T02:16:25.841280Z',30,16384,1);
INSERT INTO "jobs" VALUES(15,'jbs9qj2vhq','default','paused','q',X'EB37CEBA83FEAF56E43B5A3F902C8EA0811F1517652110AEC8CFD38F4AB800F0',NULL,'queued','{"state":"queued","priority":3}',NULL,NULL,0,NULL,NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(16,'j7wwm5es54','default','delayed','default',X'EB37CEBA83FEAF56E43B5A3F902C8EA0811F1517652110AEC8CFD38F4AB800F0',NULL,'queued','{"state":"queued","due_at":"2027-12-30T02:16:25.896587Z"}',NULL,NULL,0,NULL,NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(18,'j22j8kqppr','default','ended unseen','default',X'EDFCEE65262E1B843735075A16F82D055DF35526448F802BD76A7CFB11A559B1',NULL,'running','{"state":"running","started_at":"2026-12-30T02:16:25.934165Z"}','00000000-0000-0000-0000-000000000000',NULL,0,NULL,NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(19,'j5sjegj873','default','cut off','default',X'EBB883AA04E74A313B4D6C73B87316B1B64A9AB46394D5818B2C9A9C152D591B',NULL,'running','{"state":"running","started_at":"2026-12-30T02:16:26.000423Z"}','00000000-0000-0000-0000-000000000000',NULL,0,NULL,NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(20,'j3fhsxt7jc','default','cancelled in the queue','default',X'EB37CEBA83FEAF56E43B5A3F902C8EA0811F1517652110AEC8CFD38F4AB800F0',NULL,'cancelled','{"state":"cancelled","reason":"Cancelled before it started.","finished_at":"2026-12-30T02:16:26.112338Z"}',NULL,36,0,'2026-12-30T02:16:26.112338Z',36,16384,1);
INSERT INTO "jobs" VALUES(21,'j6sy647n93','default','queued','default',X'614D8026CDDEB6C70232A83DEC8606175F32B1D7BD39B859A0CBDA7B32EB9BAA',NULL,'queued','{"state":"queued"}',NULL,NULL,0,NULL,NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(22,'jtm5xn1rgh','other owner','queued argv','default',X'5CC33D4DF6BE9804F9B32D9F94119DEC7A9FC05E6FEA80A4E56F5829310CB7AD',NULL,'queued','{"state":"queued"}',NULL,NULL,0,NULL,NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(23,'j8eefy2ad1','default','dependant','default',X'D6645569657D32757F71F8391A6D831B39C725C12D19F9E0D5E564BCFBC2A017',NULL,'queued','{"state":"queued"}',NULL,NULL,0,NULL,NULL,NULL,NULL);
CREATE TABLE labels (
    key    TEXT NOT NULL,
    value  TEXT NOT NULL,
    number INTEGER NOT NULL,
    PRIMARY KEY (key, value, number)
) WITHOUT ROWID;
INSERT INTO "labels" VALUES('turn','3',1);
CREATE TABLE launch_specs (
    job_id      TEXT PRIMARY KEY,
    script      BLOB NOT NULL,
    launch_spec BLOB NOT NULL
);
INSERT INTO "launch_specs" VALUES('j7cvs0ax25',CAST('sleep 99' AS BLOB),CAST('
{"cwd": "/", "env": "TERM=xterm-256color\u0000PATH=/usr/bin:/bin\u0000", "umask": 18, "timeout": null, "separate_stderr": false, "max_output": 65536, "kind": "service", "input": "pty", "artifacts": false, "limits": {}}' AS BLOB));
INSERT INTO "launch_specs" VALUES('jbs9qj2vhq',CAST('true' AS BLOB),CAST('
{"cwd": "/", "env": "PATH=/usr/bin:/bin\u0000", "umask": 18, "timeout": null, "separate_stderr": false, "max_output": 65536, "kind": "task", "input": null, "artifacts": false, "limits": {}}' AS BLOB));
INSERT INTO "launch_specs" VALUES('j7wwm5es54',CAST('true' AS BLOB),CAST('
{"cwd": "/", "env": "PATH=/usr/bin:/bin\u0000", "umask": 18, "timeout": null, "separate_stderr": false, "max_output": 65536, "kind": "task", "input": null, "artifacts": false, "limits": {}}' AS BLOB));
INSERT INTO "launch_specs" VALUES('j6sy647n93',CAST('echo $WORD $PWD; umask; exit 5' AS BLOB),CAST('
{"cwd": "/usr", "env": "WORD=stored\u0000", "umask": 23, "timeout": 600.0, "separate_stderr": false, "max_output": 65536, "kind": "task", "input": null, "artifacts": false, "limits": {}}' AS BLOB));
INSERT INTO "launch_specs" VALUES('jtm5xn1rgh',CAST('exec -- printf ''%s|'' ''a b'' ''$c''
' AS BLOB),CAST('
{"cwd": "/", "env": "PATH=/usr/bin:/bin\u0000", "umask": 18, "timeout": null, "separate_stderr": false, "max_output": 65536, "kind": "task", "input": null, "artifacts": false, "limits": {}}' AS BLOB));
INSERT INTO "launch_specs" VALUES('j8eefy2ad1',CAST('echo never' AS BLOB),CAST('
{"cwd": "/", "env": "PATH=/usr/bin:/bin\u0000", "umask": 18, "timeout": null, "separate_stderr": false, "max_output": 65536, "kind": "task", "input": null, "artifacts": false, "limits": {}}' AS BLOB));
CREATE TABLE paused (
    queue TEXT PRIMARY KEY
) WITHOUT ROWID;
INSERT INTO "paused" VALUES('q');
CREATE TABLE queue_slots (
    queue TEXT PRIMARY KEY,
    slots INTEGER NOT NULL CHECK (slots > 0)
);
INSERT INTO "queue_slots" VALUES('q',2);
CREATE TABLE schedules (
    owner       TEXT NOT NULL,
    name        TEXT NOT NULL,
    cron        TEXT NOT NULL,
    timezone    TEXT NOT NULL,
    spec        TEXT NOT NULL,        -- with the environment
    next_due    TEXT,
    last_job_id TEXT,
    PRIMARY KEY (owner, name)
);
INSERT INTO "schedules" VALUES('default','yearly','@yearly','Europe/Berlin','{"command":"true","key":"-","name":"yearly","cwd":"/","env":{}}','2026-12-31T23:00:00.000000Z',NULL);
CREATE TABLE store (
    id          TEXT NOT NULL,
    cleaned_seq INTEGER NOT NULL DEFAULT 0,  -- events up to this one were removed
    -- The last daemon's setting, for `idle` with no daemon, whose user may have other settings.
    idle_grace  REAL NOT NULL DEFAULT 60
);
INSERT INTO "store" VALUES('4685d7ae8eed2392',0,60.0);
CREATE TABLE submissions (
    number      INTEGER PRIMARY KEY,
    owner       TEXT NOT NULL,
    key         TEXT NOT NULL,
    job_id      TEXT,
    fingerprint BLOB,                 -- digest of the command and the directory as submitted
    token       TEXT,                 -- tells a resent submission from a second one
    created_at  TEXT NOT NULL,
    asked       TEXT,                 -- the job's fields that never change
    options     TEXT,                 -- the options that the job's fields do not show as they were
    target      TEXT,                 -- the variables that say which work it is; null before format 4
    -- For a restart. They can be secrets, so clean-up makes the values null and keeps the names.
    extra_env   TEXT,
    UNIQUE (owner, key)
);
INSERT INTO "submissions" VALUES(1,'default','key/acknowledged','jefga97r96',X'F344DE903021615076B6301A4D19B9A69016B2270BF94FE262DBECD38DB050CA','1fb98267ace19dce720e20bc','2026-12-30T02:16:24.029311Z','{"id":"jefga97r96","key":"key/acknowledged","owner":"default","name":"acknowledged","labels":{"turn":"3"},"command":"echo fine","cwd":"/","created_at":"2026-12-30T02:16:24.028803Z","dir":""}','{}','{"values":{"PATH":"/usr/bin:/bin"}}',NULL);
INSERT INTO "submissions" VALUES(2,'default','key/failed','jx2yyzj7g8',X'CD46174825B3EE784254F019DC558B48C317EF93D25F6ACD7BFBD1E376BAE0E2','78b69ee1b4a3fcb921ab8819','2026-12-30T02:16:24.484774Z','{"id":"jx2yyzj7g8","key":"key/failed","owner":"default","name":"failed","command":"echo out; echo err >&2; exit 3","cwd":"/","stderr":"separate","created_at":"2026-12-30T02:16:24.480353Z","dir":""}','{}','{"values":{"PATH":"/usr/bin:/bin"}}',NULL);
INSERT INTO "submissions" VALUES(3,'default','key/signalled','jhs7prwvzm',X'F95D874050F29F3CF9B6D3ED1F44840F553D24C80A8DCEEC78E57A84828F72E2','ea1f9e138521ff6664a4af16','2026-12-30T02:16:24.579686Z','{"id":"jhs7prwvzm","key":"key/signalled","owner":"default","name":"signalled","command":"kill -KILL $$","cwd":"/","created_at":"2026-12-30T02:16:24.579249Z","dir":""}','{}','{"values":{"PATH":"/usr/bin:/bin"}}',NULL);
INSERT INTO "submissions" VALUES(4,'default','key/timed out','j73v748v38',X'DB97A0940E086FE64B8DD65BB666475447BEB72FAF597C5F0A6681D4B7B14BB9','45a24a0426d353ee69fd2ddd','2026-12-30T02:16:24.653390Z','{"id":"j73v748v38","key":"key/timed out","owner":"default","name":"timed out","command":"sleep 99","cwd":"/","timeout":0.2,"created_at":"2026-12-30T02:16:24.652897Z","dir":""}','{}','{"values":{"PATH":"/usr/bin:/bin"}}',NULL);
INSERT INTO "submissions" VALUES(5,'default','key/cancelled','jg530001f7',X'DB97A0940E086FE64B8DD65BB666475447BEB72FAF597C5F0A6681D4B7B14BB9','f1d0ca5f2f91ad84a5f6aca4','2026-12-30T02:16:24.924206Z','{"id":"jg530001f7","key":"key/cancelled","owner":"default","name":"cancelled","command":"sleep 99","cwd":"/","created_at":"2026-12-30T02:16:24.923927Z","dir":""}','{}','{"values":{"PATH":"/usr/bin:/bin"}}',NULL);
INSERT INTO "submissions" VALUES(6,'default','key/lost','j3zy54fdsj',X'DB97A0940E086FE64B8DD65BB666475447BEB72FAF597C5F0A6681D4B7B14BB9','646f61470d66f53e9f94dac6','2026-12-30T02:16:25.013658Z','{"id":"j3zy54fdsj","key":"key/lost","owner":"default","name":"lost","command":"sleep 99","cwd":"/","created_at":"2026-12-30T02:16:25.013352Z","dir":""}','{}','{"values":{"PATH":"/usr/bin:/bin"}}',NULL);
INSERT INTO "submissions" VALUES(7,'default','key/dropped','jprzsmrhmw',X'99560A03292C7628F370DAD7B943DE4894A0FC353B97E37F68A92574C5184877','f1f33163bc99e9138c648970','2026-12-30T02:16:25.326190Z','{"id":"jprzsmrhmw","key":"key/dropped","owner":"default","name":"dropped","command":"head -c 300000 /dev/zero | tr ''\\0'' x; echo end","cwd":"/","created_at":"2026-12-30T02:16:25.325806Z","dir":""}','{}','{"values":{"PATH":"/usr/bin:/bin"}}',NULL);
INSERT INTO "submissions" VALUES(8,'other owner','key/binary','jd8yt46a0b',X'BCA85D1F2AAD22493AD98D590CF54EBD53F165671B12CDFA09DA612D8A5CC957','52cf74fc4f39792e384d8572','2026-12-30T02:16:25.421284Z','{"id":"jd8yt46a0b","key":"key/binary","owner":"other owner","name":"binary","command":"printf ''caf\\303\\251 \\0\\377''","cwd":"/","created_at":"2026-12-30T02:16:25.420949Z","dir":""}','{"command":["printf","caf\\303\\251 \\0\\377"]}','{"values":{"PATH":"/usr/bin:/bin"}}',NULL);
INSERT INTO "submissions" VALUES(9,'default','key/skipped','jzbcgem2n6',X'EB37CEBA83FEAF56E43B5A3F902C8EA0811F1517652110AEC8CFD38F4AB800F0','d6796caa6653c6282940a126','2026-12-30T02:16:25.469951Z','{"id":"jzbcgem2n6","key":"key/skipped","owner":"default","name":"skipped","command":"true","cwd":"/","after":["jx2yyzj7g8"],"created_at":"2026-12-30T02:16:25.469703Z","dir":""}','{"after":["failed"]}','{"values":{"PATH":"/usr/bin:/bin"}}',NULL);
INSERT INTO "submissions" VALUES(10,'default','key/retried','jqhfwvp040',X'6FC3B365455A7F478C22155DF76247474FAB6062EEAE2CBBE1E78C92E1252ED8','c485044aa1feda6ef8e5de97','2026-12-30T02:16:25.517353Z','{"id":"jqhfwvp040","key":"key/retried","owner":"default","name":"retried","command":"echo again; exit 1","cwd":"/","retries":1,"created_at":"2026-12-30T02:16:25.516966Z","dir":""}','{"retries":1,"retry_delay":0.0}','{"values":{"PATH":"/usr/bin:/bin"}}',NULL);
INSERT INTO "submissions" VALUES(11,'default','key/with a result file','jh34yr8991',X'CA37C8FCD0907DE40054BEC4F316A7C5995C8E9586EF6B151C85434E6DED9AF9','084ffacc48ac164fc38bdf84','2026-12-30T02:16:25.611208Z','{"id":"jh34yr8991","key":"key/with a result file","owner":"default","name":"with a result file","command":"echo x > $SVA_ARTIFACTS/file","cwd":"/","created_at":"2026-12-30T02:16:25.610921Z","dir":""}','{}','{"values":{"PATH":"/usr/bin:/bin"}}',NULL);
INSERT INTO "submissions" VALUES(12,'default','key/service','j7cvs0ax25',X'DB97A0940E086FE64B8DD65BB666475447BEB72FAF597C5F0A6681D4B7B14BB9','b22ea36d9ad0e658972089bb','2026-12-30T02:16:25.666138Z','{"id":"j7cvs0ax25","key":"key/service","owner":"default","name":"service","command":"sleep 99","cwd":"/","kind":"service","stdin":true,"pty":true,"created_at":"2026-12-30T02:16:25.665873Z","dir":""}','{"service":true,"pty":true}','{"values":{"PATH":"/usr/bin:/bin"}}',NULL);
INSERT INTO "submissions" VALUES(13,'default','key/first run','j27hyrrrze',X'BE685E1C26C50B69D6155BD31C209D51791D6D2A72EFC8C6E70AA26D94DFAB62','3244dfc25297b4755b8fade8','2026-12-30T02:16:25.773266Z','{"id":"j27hyrrrze","key":"key/first run","owner":"default","name":"first run","command":"echo $WORD","cwd":"/","created_at":"2026-12-30T02:16:25.772970Z","dir":""}','{}','{"values":{"PATH":"/usr/bin:/bin"},"digests":{"WORD":"3603779c5c740d0df29d41ad38106997"},"given":["WORD"],"salt":"792083610e960c3678af9072"}','{"WORD":"kept"}');
INSERT INTO "submissions" VALUES(14,'default','key/after any','jbyz5rc91m',X'EB37CEBA83FEAF56E43B5A3F902C8EA0811F1517652110AEC8CFD38F4AB800F0','2f81ac2f0a91e24766149bf3','2026-12-30T02:16:25.817934Z','{"id":"jbyz5rc91m","key":"key/after any","owner":"default","name":"after any","command":"true","cwd":"/","after_any":["j27hyrrrze","jx2yyzj7g8"],"created_at":"2026-12-30T02:16:25.817642Z","dir":""}','{"after_any":["j27hyrrrze","failed"]}','{"values":{"PATH":"/usr/bin:/bin"}}',NULL);
INSERT INTO "submissions" VALUES(15,'default','key/paused','jbs9qj2vhq',X'EB37CEBA83FEAF56E43B5A3F902C8EA0811F1517652110AEC8CFD38F4AB800F0','6b0d9b010bdcf3bbae0eec3d','2026-12-30T02:16:25.869040Z','{"id":"jbs9qj2vhq","key":"key/paused","owner":"default","name":"paused","command":"true","cwd":"/","queue":"q","created_at":"2026-12-30T02:16:25.868733Z","dir":""}','{"queue":"q"}','{"values":{"PATH":"/usr/bin:/bin"}}',NULL);
INSERT INTO "submissions" VALUES(16,'default','key/delayed','j7wwm5es54',X'EB37CEBA83FEAF56E43B5A3F902C8EA0811F1517652110AEC8CFD38F4AB800F0','fbbff57ede32cbf63993c14c','2026-12-30T02:16:25.896855Z','{"id":"j7wwm5es54","key":"key/delayed","owner":"default","name":"delayed","command":"true","cwd":"/","created_at":"2026-12-30T02:16:25.896550Z","dir":""}','{"delay":31536000.0}','{"values":{"PATH":"/usr/bin:/bin"}}',NULL);
INSERT INTO "submissions" VALUES(17,'default','key/sealed',NULL,NULL,NULL,'2026-12-30T02:16:25.930970Z',NULL,NULL,NULL,NULL);
INSERT INTO "submissions" VALUES(18,'default','key/ended unseen','j22j8kqppr',X'EDFCEE65262E1B843735075A16F82D055DF35526448F802BD76A7CFB11A559B1','3eba3cf324a2b9811ddf992c','2026-12-30T02:16:25.934668Z','{"id":"j22j8kqppr","key":"key/ended unseen","owner":"default","name":"ended unseen","command":"echo early; sleep 99","cwd":"/","created_at":"2026-12-30T02:16:25.934165Z","dir":""}','{}','{"values":{"PATH":"/usr/bin:/bin"}}',NULL);
INSERT INTO "submissions" VALUES(19,'default','key/cut off','j5sjegj873',X'EBB883AA04E74A313B4D6C73B87316B1B64A9AB46394D5818B2C9A9C152D591B','d864cffad7c85ad039ed5798','2026-12-30T02:16:26.000858Z','{"id":"j5sjegj873","key":"key/cut off","owner":"default","name":"cut off","command":"echo so far; sleep 99","cwd":"/","created_at":"2026-12-30T02:16:26.000423Z","dir":""}','{}','{"values":{"PATH":"/usr/bin:/bin"}}',NULL);
INSERT INTO "submissions" VALUES(20,'default','key/cancelled in the queue','j3fhsxt7jc',X'EB37CEBA83FEAF56E43B5A3F902C8EA0811F1517652110AEC8CFD38F4AB800F0','f127e742c1b280c4f85faa2d','2026-12-30T02:16:26.082668Z','{"id":"j3fhsxt7jc","key":"key/cancelled in the queue","owner":"default","name":"cancelled in the queue","command":"true","cwd":"/","created_at":"2026-12-30T02:16:26.080200Z","dir":""}','{}','{"values":{"PATH":"/usr/bin:/bin"}}',NULL);
INSERT INTO "submissions" VALUES(21,'default','key/queued','j6sy647n93',X'614D8026CDDEB6C70232A83DEC8606175F32B1D7BD39B859A0CBDA7B32EB9BAA','bdc6f62bc926f32c073d29e8','2026-12-30T02:16:26.148343Z','{"id":"j6sy647n93","key":"key/queued","owner":"default","name":"queued","command":"echo $WORD $PWD; umask; exit 5","cwd":"/usr","timeout":600.0,"created_at":"2026-12-30T02:16:26.148080Z","dir":""}','{"umask":23}','{}',NULL);
INSERT INTO "submissions" VALUES(22,'other owner','key/queued argv','jtm5xn1rgh',X'5CC33D4DF6BE9804F9B32D9F94119DEC7A9FC05E6FEA80A4E56F5829310CB7AD','92d46505aeb03e0b2226d11a','2026-12-30T02:16:26.186217Z','{"id":"jtm5xn1rgh","key":"key/queued argv","owner":"other owner","name":"queued argv","command":"printf ''%s|'' ''a b'' ''$c''","cwd":"/","created_at":"2026-12-30T02:16:26.185977Z","dir":""}','{"command":["printf","%s|","a b","$c"]}','{"values":{"PATH":"/usr/bin:/bin"}}',NULL);
INSERT INTO "submissions" VALUES(23,'default','key/dependant','j8eefy2ad1',X'D6645569657D32757F71F8391A6D831B39C725C12D19F9E0D5E564BCFBC2A017','d157e70508dd77a57d203d86','2026-12-30T02:16:26.218045Z','{"id":"j8eefy2ad1","key":"key/dependant","owner":"default","name":"dependant","command":"echo never","cwd":"/","after":["j6sy647n93"],"created_at":"2026-12-30T02:16:26.217822Z","dir":""}','{"after":["j6sy647n93"]}','{"values":{"PATH":"/usr/bin:/bin"}}',NULL);
CREATE TABLE waiting (
    position INTEGER PRIMARY KEY,
    job_id   TEXT NOT NULL UNIQUE,
    queue    TEXT NOT NULL,
    priority INTEGER NOT NULL,
    due_at   TEXT NOT NULL,           -- '' if it has no delay, or the dispatcher has seen that end
    blockers INTEGER NOT NULL         -- how many other jobs it still waits for
);
INSERT INTO "waiting" VALUES(1,'jbs9qj2vhq','q',3,'',0);
INSERT INTO "waiting" VALUES(2,'j7wwm5es54','default',0,'2027-12-30T02:16:25.896587Z',0);
INSERT INTO "waiting" VALUES(3,'j6sy647n93','default',0,'',0);
INSERT INTO "waiting" VALUES(4,'jtm5xn1rgh','default',0,'',0);
INSERT INTO "waiting" VALUES(5,'j8eefy2ad1','default',0,'',1);
CREATE INDEX jobs_by_owner ON jobs (owner, number);
CREATE INDEX jobs_unfinished ON jobs (state, queue, work) WHERE state IN ('queued', 'running');
CREATE INDEX jobs_unread ON jobs (owner, unread_seq) WHERE unread_seq IS NOT NULL;
CREATE INDEX jobs_finished ON jobs (finished_at, id, disk) WHERE finished_at IS NOT NULL;
CREATE INDEX jobs_unmeasured ON jobs (finished_at, id) WHERE NOT measured;
CREATE INDEX jobs_queued_by_work ON jobs (work) WHERE state = 'queued';
CREATE INDEX jobs_by_first ON jobs (first_id) WHERE first_id IS NOT NULL;
CREATE INDEX jobs_by_name ON jobs (name, owner, number) WHERE name IS NOT NULL;
CREATE INDEX jobs_by_queue ON jobs (queue) WHERE queue != 'default';
CREATE INDEX jobs_unsuccessful ON jobs (state) WHERE state NOT IN ('queued', 'running', 'succeeded');
CREATE TRIGGER labels_go_with_their_job AFTER DELETE ON submissions BEGIN
    DELETE FROM labels WHERE (key, value, number) IN
        (SELECT key, value, old.number FROM json_each(old.asked, '$.labels'));
END;
CREATE INDEX waiting_in_order ON waiting (queue, priority DESC, position)
WHERE blockers = 0 AND due_at = '';
CREATE INDEX waiting_by_time ON waiting (due_at) WHERE due_at > '';
CREATE INDEX schedules_by_time ON schedules (next_due);
COMMIT;
