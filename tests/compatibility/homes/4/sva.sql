PRAGMA page_size = 1024;
PRAGMA journal_mode = wal;
PRAGMA user_version = 4;
BEGIN TRANSACTION;
CREATE TABLE dependencies (
    after_id TEXT NOT NULL,
    job_id   TEXT NOT NULL,
    PRIMARY KEY (after_id, job_id)
) WITHOUT ROWID;
INSERT INTO "dependencies" VALUES('j23c5k4jvj','j0yg9k80s6');
CREATE TABLE events (
    seq      INTEGER PRIMARY KEY AUTOINCREMENT,
    type     TEXT NOT NULL,
    at       TEXT NOT NULL,
    progress TEXT NOT NULL,  -- at that moment. The whole job, if `job_id` leads to none
    job_id   TEXT
);
INSERT INTO "events" VALUES(1,'job.started','2026-12-30T02:37:15.662588Z','{"state":"running","started_at":"2026-12-30T02:37:15.661350Z"}','jxgatb737g');
INSERT INTO "events" VALUES(2,'job.finished','2026-12-30T02:37:16.117351Z','{"state":"succeeded","exit_code":0,"pid":12674,"started_at":"2026-12-30T02:37:15.661350Z","finished_at":"2026-12-30T02:37:16.108031Z","duration":0.005921,"cpu_seconds":0.00213,"max_rss":9814016,"output_bytes":5}','jxgatb737g');
INSERT INTO "events" VALUES(3,'job.started','2026-12-30T02:37:16.138592Z','{"state":"running","started_at":"2026-12-30T02:37:16.137659Z"}','jcve2dptzv');
INSERT INTO "events" VALUES(4,'job.finished','2026-12-30T02:37:16.153396Z','{"state":"failed","exit_code":3,"pid":12676,"started_at":"2026-12-30T02:37:16.137659Z","finished_at":"2026-12-30T02:37:16.152643Z","duration":0.009523,"cpu_seconds":0.001725,"max_rss":10641408,"output_bytes":4}','jcve2dptzv');
INSERT INTO "events" VALUES(5,'job.started','2026-12-30T02:37:16.173827Z','{"state":"running","started_at":"2026-12-30T02:37:16.173401Z"}','j6j3m0eev7');
INSERT INTO "events" VALUES(6,'job.finished','2026-12-30T02:37:16.194762Z','{"state":"failed","exit_code":137,"signal":9,"reason":"Ended by signal 9 (Killed).","pid":12677,"started_at":"2026-12-30T02:37:16.173401Z","finished_at":"2026-12-30T02:37:16.193606Z","duration":0.004345,"cpu_seconds":0.001511,"max_rss":10641408}','j6j3m0eev7');
INSERT INTO "events" VALUES(7,'job.started','2026-12-30T02:37:16.221316Z','{"state":"running","started_at":"2026-12-30T02:37:16.220875Z"}','j6yxv8kf5v');
INSERT INTO "events" VALUES(8,'job.finished','2026-12-30T02:37:16.448171Z','{"state":"timed_out","exit_code":143,"signal":15,"reason":"Stopped at its time limit of 0.2 s.","pid":12678,"started_at":"2026-12-30T02:37:16.220875Z","finished_at":"2026-12-30T02:37:16.447561Z","duration":0.219663,"cpu_seconds":0.002607,"max_rss":10641408}','j6yxv8kf5v');
INSERT INTO "events" VALUES(9,'job.started','2026-12-30T02:37:16.459152Z','{"state":"running","started_at":"2026-12-30T02:37:16.458761Z"}','jagmtzzxds');
INSERT INTO "events" VALUES(10,'job.finished','2026-12-30T02:37:16.562006Z','{"state":"cancelled","exit_code":143,"signal":15,"reason":"Cancelled on request.","pid":12720,"started_at":"2026-12-30T02:37:16.458761Z","finished_at":"2026-12-30T02:37:16.561467Z","duration":0.087869,"cpu_seconds":0.00267,"max_rss":10772480}','jagmtzzxds');
INSERT INTO "events" VALUES(11,'job.started','2026-12-30T02:37:16.581841Z','{"state":"running","started_at":"2026-12-30T02:37:16.581264Z"}','jg1cv61gbs');
INSERT INTO "events" VALUES(12,'job.finished','2026-12-30T02:37:16.920949Z','{"state":"lost","reason":"Its keeper was killed, alone or with its container, or its folder was deleted before it started, so nobody knows how it ended. It will not be run again.","pid":12728,"started_at":"2026-12-30T02:37:16.581264Z","finished_at":"2026-12-30T02:37:16.920883Z"}','jg1cv61gbs');
INSERT INTO "events" VALUES(13,'job.started','2026-12-30T02:37:16.930075Z','{"state":"running","started_at":"2026-12-30T02:37:16.929422Z"}','jg6pzvdc3v');
INSERT INTO "events" VALUES(14,'job.finished','2026-12-30T02:37:16.982277Z','{"state":"succeeded","exit_code":0,"pid":12747,"started_at":"2026-12-30T02:37:16.929422Z","finished_at":"2026-12-30T02:37:16.969446Z","duration":0.024505,"cpu_seconds":0.004916,"max_rss":9814016,"output_bytes":300004,"dropped_bytes":237568}','jg6pzvdc3v');
INSERT INTO "events" VALUES(15,'job.started','2026-12-30T02:37:17.033180Z','{"state":"running","started_at":"2026-12-30T02:37:17.032178Z"}','j9abwar1b4');
INSERT INTO "events" VALUES(16,'job.finished','2026-12-30T02:37:17.056697Z','{"state":"succeeded","exit_code":0,"pid":12766,"started_at":"2026-12-30T02:37:17.032178Z","finished_at":"2026-12-30T02:37:17.053627Z","duration":0.011795,"cpu_seconds":0.002056,"max_rss":10510336,"output_bytes":8}','j9abwar1b4');
INSERT INTO "events" VALUES(17,'job.queued','2026-12-30T02:37:17.096126Z','{"state":"queued"}','jcpxr4ghfv');
INSERT INTO "events" VALUES(18,'job.finished','2026-12-30T02:37:17.096237Z','{"state":"skipped","reason":"It was to run after job jcve2dptzv, which ended as failed.","finished_at":"2026-12-30T02:37:17.096160Z"}','jcpxr4ghfv');
INSERT INTO "events" VALUES(19,'job.started','2026-12-30T02:37:17.127804Z','{"state":"running","started_at":"2026-12-30T02:37:17.127453Z"}','jz6y9d1p57');
INSERT INTO "events" VALUES(20,'job.queued','2026-12-30T02:37:17.140519Z','{"state":"queued","reason":"Attempt 1 of 2 failed. Exit code 1.","due_at":"2026-12-30T02:37:17.140481Z","attempt":2}','jz6y9d1p57');
INSERT INTO "events" VALUES(21,'job.started','2026-12-30T02:37:17.148572Z','{"state":"running","started_at":"2026-12-30T02:37:17.146377Z","attempt":2}','jz6y9d1p57');
INSERT INTO "events" VALUES(22,'job.finished','2026-12-30T02:37:17.163189Z','{"state":"failed","exit_code":1,"pid":12798,"started_at":"2026-12-30T02:37:17.146377Z","finished_at":"2026-12-30T02:37:17.162390Z","duration":0.002744,"cpu_seconds":0.001506,"max_rss":10641408,"output_bytes":6,"attempt":2}','jz6y9d1p57');
INSERT INTO "events" VALUES(23,'job.started','2026-12-30T02:37:17.188154Z','{"state":"running","started_at":"2026-12-30T02:37:17.187704Z"}','jbsxgmsr43');
INSERT INTO "events" VALUES(24,'job.finished','2026-12-30T02:37:17.205697Z','{"state":"succeeded","exit_code":0,"pid":12800,"started_at":"2026-12-30T02:37:17.187704Z","finished_at":"2026-12-30T02:37:17.197510Z","duration":0.0073,"cpu_seconds":0.001903,"max_rss":10641408,"artifacts":[{"path":"file","location":"/the/home/jobs/jbsxgmsr43/artifacts/file","size":2,"sha256":"73cb3858a687a8494ca3323053016282f3dad39d42cf62ca4e79dda2aac7d9ac"}]}','jbsxgmsr43');
INSERT INTO "events" VALUES(25,'job.started','2026-12-30T02:37:17.230948Z','{"state":"running","started_at":"2026-12-30T02:37:17.230512Z"}','jxqaga25d7');
INSERT INTO "events" VALUES(26,'job.finished','2026-12-30T02:37:17.329756Z','{"state":"cancelled","exit_code":143,"signal":15,"reason":"Cancelled on request.","pid":12805,"started_at":"2026-12-30T02:37:17.230512Z","finished_at":"2026-12-30T02:37:17.329207Z","duration":0.094584,"cpu_seconds":0.002517,"max_rss":10772480}','jxqaga25d7');
INSERT INTO "events" VALUES(27,'job.started','2026-12-30T02:37:17.335013Z','{"state":"running","started_at":"2026-12-30T02:37:17.334676Z"}','js8xbd22eq');
INSERT INTO "events" VALUES(28,'job.finished','2026-12-30T02:37:17.351197Z','{"state":"succeeded","exit_code":0,"pid":12830,"started_at":"2026-12-30T02:37:17.334676Z","finished_at":"2026-12-30T02:37:17.348955Z","duration":0.011412,"cpu_seconds":0.001485,"max_rss":10903552,"output_bytes":5}','js8xbd22eq');
INSERT INTO "events" VALUES(29,'job.started','2026-12-30T02:37:17.365130Z','{"state":"running","started_at":"2026-12-30T02:37:17.364802Z"}','jy9mcszp68');
INSERT INTO "events" VALUES(30,'job.finished','2026-12-30T02:37:17.380948Z','{"state":"succeeded","exit_code":0,"pid":12838,"started_at":"2026-12-30T02:37:17.364802Z","finished_at":"2026-12-30T02:37:17.379888Z","duration":0.003061,"cpu_seconds":0.001439,"max_rss":10903552}','jy9mcszp68');
INSERT INTO "events" VALUES(31,'job.queued','2026-12-30T02:37:17.419611Z','{"state":"queued","priority":3}','j2mhnwdb4b');
INSERT INTO "events" VALUES(32,'job.queued','2026-12-30T02:37:17.430880Z','{"state":"queued","due_at":"2027-12-30T02:37:17.430667Z"}','jx16amvszw');
INSERT INTO "events" VALUES(33,'job.started','2026-12-30T02:37:17.485962Z','{"state":"running","started_at":"2026-12-30T02:37:17.485518Z"}','jvva5ka837');
INSERT INTO "events" VALUES(34,'job.started','2026-12-30T02:37:17.536842Z','{"state":"running","started_at":"2026-12-30T02:37:17.536198Z"}','jpwy8g3d39');
INSERT INTO "events" VALUES(35,'job.queued','2026-12-30T02:37:17.621534Z','{"state":"queued"}','j1k16m3hca');
INSERT INTO "events" VALUES(36,'job.finished','2026-12-30T02:37:17.637186Z','{"state":"cancelled","reason":"Cancelled before it started.","finished_at":"2026-12-30T02:37:17.637096Z"}','j1k16m3hca');
INSERT INTO "events" VALUES(37,'job.queued','2026-12-30T02:37:17.656611Z','{"state":"queued"}','j23c5k4jvj');
INSERT INTO "events" VALUES(38,'job.queued','2026-12-30T02:37:17.693419Z','{"state":"queued"}','jt902sh5r1');
INSERT INTO "events" VALUES(39,'job.queued','2026-12-30T02:37:17.708169Z','{"state":"queued"}','j0yg9k80s6');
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
INSERT INTO "jobs" VALUES(1,'jxgatb737g','default','acknowledged','default',X'F344DE903021615076B6301A4D19B9A69016B2270BF94FE262DBECD38DB050CA',NULL,'succeeded','{"state":"succeeded","exit_code":0,"pid":12674,"started_at":"2026-12-30T02:37:15.661350Z","finished_at":"2026-12-30T02:37:16.108031Z","duration":0.005921,"cpu_seconds":0.00213,"max_rss":9814016,"output_bytes":5}',NULL,NULL,0,'2026-12-30T02:37:16.108031Z',2,16389,1);
INSERT INTO "jobs" VALUES(2,'jcve2dptzv','default','failed','default',X'CD46174825B3EE784254F019DC558B48C317EF93D25F6ACD7BFBD1E376BAE0E2',NULL,'failed','{"state":"failed","exit_code":3,"pid":12676,"started_at":"2026-12-30T02:37:16.137659Z","finished_at":"2026-12-30T02:37:16.152643Z","duration":0.009523,"cpu_seconds":0.001725,"max_rss":10641408,"output_bytes":4}',NULL,4,0,'2026-12-30T02:37:16.152643Z',4,24576,1);
INSERT INTO "jobs" VALUES(3,'j6j3m0eev7','default','signalled','default',X'F95D874050F29F3CF9B6D3ED1F44840F553D24C80A8DCEEC78E57A84828F72E2',NULL,'failed','{"state":"failed","exit_code":137,"signal":9,"reason":"Ended by signal 9 (Killed).","pid":12677,"started_at":"2026-12-30T02:37:16.173401Z","finished_at":"2026-12-30T02:37:16.193606Z","duration":0.004345,"cpu_seconds":0.001511,"max_rss":10641408}',NULL,6,0,'2026-12-30T02:37:16.193606Z',6,16384,1);
INSERT INTO "jobs" VALUES(4,'j6yxv8kf5v','default','timed out','default',X'DB97A0940E086FE64B8DD65BB666475447BEB72FAF597C5F0A6681D4B7B14BB9',NULL,'timed_out','{"state":"timed_out","exit_code":143,"signal":15,"reason":"Stopped at its time limit of 0.2 s.","pid":12678,"started_at":"2026-12-30T02:37:16.220875Z","finished_at":"2026-12-30T02:37:16.447561Z","duration":0.219663,"cpu_seconds":0.002607,"max_rss":10641408}',NULL,8,0,'2026-12-30T02:37:16.447561Z',8,16384,1);
INSERT INTO "jobs" VALUES(5,'jagmtzzxds','default','cancelled','default',X'DB97A0940E086FE64B8DD65BB666475447BEB72FAF597C5F0A6681D4B7B14BB9',NULL,'cancelled','{"state":"cancelled","exit_code":143,"signal":15,"reason":"Cancelled on request.","pid":12720,"started_at":"2026-12-30T02:37:16.458761Z","finished_at":"2026-12-30T02:37:16.561467Z","duration":0.087869,"cpu_seconds":0.00267,"max_rss":10772480}',NULL,10,0,'2026-12-30T02:37:16.561467Z',10,16384,1);
INSERT INTO "jobs" VALUES(6,'jg1cv61gbs','default','lost','default',X'DB97A0940E086FE64B8DD65BB666475447BEB72FAF597C5F0A6681D4B7B14BB9',NULL,'lost','{"state":"lost","reason":"Its keeper was killed, alone or with its container, or its folder was deleted before it started, so nobody knows how it ended. It will not be run again.","pid":12728,"started_at":"2026-12-30T02:37:16.581264Z","finished_at":"2026-12-30T02:37:16.920883Z"}',NULL,12,0,'2026-12-30T02:37:16.920883Z',12,12288,1);
INSERT INTO "jobs" VALUES(7,'jg6pzvdc3v','default','dropped','default',X'99560A03292C7628F370DAD7B943DE4894A0FC353B97E37F68A92574C5184877',NULL,'succeeded','{"state":"succeeded","exit_code":0,"pid":12747,"started_at":"2026-12-30T02:37:16.929422Z","finished_at":"2026-12-30T02:37:16.969446Z","duration":0.024505,"cpu_seconds":0.004916,"max_rss":9814016,"output_bytes":300004,"dropped_bytes":237568}',NULL,14,0,'2026-12-30T02:37:16.969446Z',14,81920,1);
INSERT INTO "jobs" VALUES(8,'j9abwar1b4','other owner','binary','default',X'BCA85D1F2AAD22493AD98D590CF54EBD53F165671B12CDFA09DA612D8A5CC957',NULL,'succeeded','{"state":"succeeded","exit_code":0,"pid":12766,"started_at":"2026-12-30T02:37:17.032178Z","finished_at":"2026-12-30T02:37:17.053627Z","duration":0.011795,"cpu_seconds":0.002056,"max_rss":10510336,"output_bytes":8}',NULL,16,0,'2026-12-30T02:37:17.053627Z',16,16392,1);
INSERT INTO "jobs" VALUES(9,'jcpxr4ghfv','default','skipped','default',X'EB37CEBA83FEAF56E43B5A3F902C8EA0811F1517652110AEC8CFD38F4AB800F0',NULL,'skipped','{"state":"skipped","reason":"It was to run after job jcve2dptzv, which ended as failed.","finished_at":"2026-12-30T02:37:17.096160Z"}',NULL,18,0,'2026-12-30T02:37:17.096160Z',18,16384,1);
INSERT INTO "jobs" VALUES(10,'jz6y9d1p57','default','retried','default',X'6FC3B365455A7F478C22155DF76247474FAB6062EEAE2CBBE1E78C92E1252ED8',NULL,'failed','{"state":"failed","exit_code":1,"pid":12798,"started_at":"2026-12-30T02:37:17.146377Z","finished_at":"2026-12-30T02:37:17.162390Z","duration":0.002744,"cpu_seconds":0.001506,"max_rss":10641408,"output_bytes":6,"attempt":2}',NULL,22,0,'2026-12-30T02:37:17.162390Z',22,40960,1);
INSERT INTO "jobs" VALUES(11,'jbsxgmsr43','default','with a result file','default',X'CA37C8FCD0907DE40054BEC4F316A7C5995C8E9586EF6B151C85434E6DED9AF9',NULL,'succeeded','{"state":"succeeded","exit_code":0,"pid":12800,"started_at":"2026-12-30T02:37:17.187704Z","finished_at":"2026-12-30T02:37:17.197510Z","duration":0.0073,"cpu_seconds":0.001903,"max_rss":10641408,"artifacts":[{"path":"file","location":"/the/home/jobs/jbsxgmsr43/artifacts/file","size":2,"sha256":"73cb3858a687a8494ca3323053016282f3dad39d42cf62ca4e79dda2aac7d9ac"}]}',NULL,24,0,'2026-12-30T02:37:17.197510Z',24,20480,1);
INSERT INTO "jobs" VALUES(12,'jxqaga25d7','default','service','',X'DB97A0940E086FE64B8DD65BB666475447BEB72FAF597C5F0A6681D4B7B14BB9',NULL,'cancelled','{"state":"cancelled","exit_code":143,"signal":15,"reason":"Cancelled on request.","pid":12805,"started_at":"2026-12-30T02:37:17.230512Z","finished_at":"2026-12-30T02:37:17.329207Z","duration":0.094584,"cpu_seconds":0.002517,"max_rss":10772480}',NULL,26,0,'2026-12-30T02:37:17.329207Z',26,20480,1);
INSERT INTO "jobs" VALUES(13,'js8xbd22eq','default','first run','default',X'BE685E1C26C50B69D6155BD31C209D51791D6D2A72EFC8C6E70AA26D94DFAB62',NULL,'succeeded','{"state":"succeeded","exit_code":0,"pid":12830,"started_at":"2026-12-30T02:37:17.334676Z","finished_at":"2026-12-30T02:37:17.348955Z","duration":0.011412,"cpu_seconds":0.001485,"max_rss":10903552,"output_bytes":5}',NULL,28,0,'2026-12-30T02:37:17.348955Z',28,16389,1);
INSERT INTO "jobs" VALUES(14,'jy9mcszp68','default','after any','default',X'EB37CEBA83FEAF56E43B5A3F902C8EA0811F1517652110AEC8CFD38F4AB800F0',NULL,'succeeded','{"state":"succeeded","exit_code":0,"pid":12838,"started_at":"2026-12-30T02:37:17.364802Z","finished_at":"2026-12-30T02:37:17.379888Z","duration":0.003061,"cpu_seconds":0.001439,"max_rss":10903552}',NULL,30,0,'2026-12-30T02:37:17.379888Z',30,16384,1);
INSERT INTO "jobs" VALUES(15,'j2mhnwdb4b','default','paused','q',X'EB37CEBA83FEAF56E43B5A3F902C8EA0811F1517652110AEC8CFD38F4AB800F0',NULL,'queued','{"state":"queued","priority":3}',NULL,NULL,0,NULL,NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(16,'jx16amvszw','default','delayed','default',X'EB37CEBA83FEAF56E43B5A3F902C8EA0811F1517652110AEC8CFD38F4AB800F0',NULL,'queued','{"state":"queued","due_at":"2027-12-30T02:37:17.430667Z"}',NULL,NULL,0,NULL,NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(18,'jvva5ka837','default','ended unseen','default',X'EDFCEE65262E1B843735075A16F82D055DF35526448F802BD76A7CFB11A559B1',NULL,'running','{"state":"running","started_at":"2026-12-30T02:37:17.485518Z"}','00000000-0000-0000-0000-000000000000',NULL,0,NULL,NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(19,'jpwy8g3d39','default','cut off','default',X'EBB883AA04E74A313B4D6C73B87316B1B64A9AB46394D5818B2C9A9C152D591B',NULL,'running','{"state":"running","started_at":"2026-12-30T02:37:17.536198Z"}','00000000-0000-0000-0000-000000000000',NULL,0,NULL,NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(20,'j1k16m3hca','default','cancelled in the queue','default',X'EB37CEBA83FEAF56E43B5A3F902C8EA0811F1517652110AEC8CFD38F4AB800F0',NULL,'cancelled','{"state":"cancelled","reason":"Cancelled before it started.","finished_at":"2026-12-30T02:37:17.637096Z"}',NULL,36,0,'2026-12-30T02:37:17.637096Z',36,16384,1);
INSERT INTO "jobs" VALUES(21,'j23c5k4jvj','default','queued','default',X'614D8026CDDEB6C70232A83DEC8606175F32B1D7BD39B859A0CBDA7B32EB9BAA',NULL,'queued','{"state":"queued"}',NULL,NULL,0,NULL,NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(22,'jt902sh5r1','other owner','queued argv','default',X'5CC33D4DF6BE9804F9B32D9F94119DEC7A9FC05E6FEA80A4E56F5829310CB7AD',NULL,'queued','{"state":"queued"}',NULL,NULL,0,NULL,NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(23,'j0yg9k80s6','default','dependant','default',X'D6645569657D32757F71F8391A6D831B39C725C12D19F9E0D5E564BCFBC2A017',NULL,'queued','{"state":"queued"}',NULL,NULL,0,NULL,NULL,NULL,NULL);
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
INSERT INTO "launch_specs" VALUES('jxqaga25d7',CAST('sleep 99' AS BLOB),CAST('
{"cwd": "/", "env": "TERM=xterm-256color\u0000PATH=/usr/bin:/bin\u0000", "umask": 18, "timeout": null, "separate_stderr": false, "max_output": 65536, "kind": "service", "input": "pty", "artifacts": false, "limits": {}}' AS BLOB));
INSERT INTO "launch_specs" VALUES('j2mhnwdb4b',CAST('true' AS BLOB),CAST('
{"cwd": "/", "env": "PATH=/usr/bin:/bin\u0000", "umask": 18, "timeout": null, "separate_stderr": false, "max_output": 65536, "kind": "task", "input": null, "artifacts": false, "limits": {}}' AS BLOB));
INSERT INTO "launch_specs" VALUES('jx16amvszw',CAST('true' AS BLOB),CAST('
{"cwd": "/", "env": "PATH=/usr/bin:/bin\u0000", "umask": 18, "timeout": null, "separate_stderr": false, "max_output": 65536, "kind": "task", "input": null, "artifacts": false, "limits": {}}' AS BLOB));
INSERT INTO "launch_specs" VALUES('j23c5k4jvj',CAST('echo $WORD $PWD; umask; exit 5' AS BLOB),CAST('
{"cwd": "/usr", "env": "WORD=stored\u0000", "umask": 23, "timeout": 600.0, "separate_stderr": false, "max_output": 65536, "kind": "task", "input": null, "artifacts": false, "limits": {}}' AS BLOB));
INSERT INTO "launch_specs" VALUES('jt902sh5r1',CAST('exec -- printf ''%s|'' ''a b'' ''$c''
' AS BLOB),CAST('
{"cwd": "/", "env": "PATH=/usr/bin:/bin\u0000", "umask": 18, "timeout": null, "separate_stderr": false, "max_output": 65536, "kind": "task", "input": null, "artifacts": false, "limits": {}}' AS BLOB));
INSERT INTO "launch_specs" VALUES('j0yg9k80s6',CAST('echo never' AS BLOB),CAST('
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
INSERT INTO "store" VALUES('c0806d34b78df87e',0,60.0);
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
INSERT INTO "submissions" VALUES(1,'default','key/acknowledged','jxgatb737g',X'F344DE903021615076B6301A4D19B9A69016B2270BF94FE262DBECD38DB050CA','67a5a4a98e8a7ef63b782f1b','2026-12-30T02:37:15.661874Z','{"id":"jxgatb737g","key":"key/acknowledged","owner":"default","name":"acknowledged","labels":{"turn":"3"},"command":"echo fine","cwd":"/","created_at":"2026-12-30T02:37:15.661350Z","dir":""}','{}','{"values":{"PATH":"/usr/bin:/bin"}}',NULL);
INSERT INTO "submissions" VALUES(2,'default','key/failed','jcve2dptzv',X'CD46174825B3EE784254F019DC558B48C317EF93D25F6ACD7BFBD1E376BAE0E2','4049ae1063790b9da7cb6129','2026-12-30T02:37:16.138003Z','{"id":"jcve2dptzv","key":"key/failed","owner":"default","name":"failed","command":"echo out; echo err >&2; exit 3","cwd":"/","stderr":"separate","created_at":"2026-12-30T02:37:16.137659Z","dir":""}','{}','{"values":{"PATH":"/usr/bin:/bin"}}',NULL);
INSERT INTO "submissions" VALUES(3,'default','key/signalled','j6j3m0eev7',X'F95D874050F29F3CF9B6D3ED1F44840F553D24C80A8DCEEC78E57A84828F72E2','44e822f23269278ffd2231d4','2026-12-30T02:37:16.173671Z','{"id":"j6j3m0eev7","key":"key/signalled","owner":"default","name":"signalled","command":"kill -KILL $$","cwd":"/","created_at":"2026-12-30T02:37:16.173401Z","dir":""}','{}','{"values":{"PATH":"/usr/bin:/bin"}}',NULL);
INSERT INTO "submissions" VALUES(4,'default','key/timed out','j6yxv8kf5v',X'DB97A0940E086FE64B8DD65BB666475447BEB72FAF597C5F0A6681D4B7B14BB9','eae7e620057db3dfa1e26864','2026-12-30T02:37:16.221141Z','{"id":"j6yxv8kf5v","key":"key/timed out","owner":"default","name":"timed out","command":"sleep 99","cwd":"/","timeout":0.2,"created_at":"2026-12-30T02:37:16.220875Z","dir":""}','{}','{"values":{"PATH":"/usr/bin:/bin"}}',NULL);
INSERT INTO "submissions" VALUES(5,'default','key/cancelled','jagmtzzxds',X'DB97A0940E086FE64B8DD65BB666475447BEB72FAF597C5F0A6681D4B7B14BB9','a3154abeca8d20aabb683fb7','2026-12-30T02:37:16.459012Z','{"id":"jagmtzzxds","key":"key/cancelled","owner":"default","name":"cancelled","command":"sleep 99","cwd":"/","created_at":"2026-12-30T02:37:16.458761Z","dir":""}','{}','{"values":{"PATH":"/usr/bin:/bin"}}',NULL);
INSERT INTO "submissions" VALUES(6,'default','key/lost','jg1cv61gbs',X'DB97A0940E086FE64B8DD65BB666475447BEB72FAF597C5F0A6681D4B7B14BB9','dde0f41a6ab4779eea387cca','2026-12-30T02:37:16.581581Z','{"id":"jg1cv61gbs","key":"key/lost","owner":"default","name":"lost","command":"sleep 99","cwd":"/","created_at":"2026-12-30T02:37:16.581264Z","dir":""}','{}','{"values":{"PATH":"/usr/bin:/bin"}}',NULL);
INSERT INTO "submissions" VALUES(7,'default','key/dropped','jg6pzvdc3v',X'99560A03292C7628F370DAD7B943DE4894A0FC353B97E37F68A92574C5184877','59c5d8b1321e4a2afce68bc3','2026-12-30T02:37:16.929740Z','{"id":"jg6pzvdc3v","key":"key/dropped","owner":"default","name":"dropped","command":"head -c 300000 /dev/zero | tr ''\\0'' x; echo end","cwd":"/","created_at":"2026-12-30T02:37:16.929422Z","dir":""}','{}','{"values":{"PATH":"/usr/bin:/bin"}}',NULL);
INSERT INTO "submissions" VALUES(8,'other owner','key/binary','j9abwar1b4',X'BCA85D1F2AAD22493AD98D590CF54EBD53F165671B12CDFA09DA612D8A5CC957','e18af5cf9b65305eaf386adf','2026-12-30T02:37:17.032636Z','{"id":"j9abwar1b4","key":"key/binary","owner":"other owner","name":"binary","command":"printf ''caf\\303\\251 \\0\\377''","cwd":"/","created_at":"2026-12-30T02:37:17.032178Z","dir":""}','{"command":["printf","caf\\303\\251 \\0\\377"]}','{"values":{"PATH":"/usr/bin:/bin"}}',NULL);
INSERT INTO "submissions" VALUES(9,'default','key/skipped','jcpxr4ghfv',X'EB37CEBA83FEAF56E43B5A3F902C8EA0811F1517652110AEC8CFD38F4AB800F0','c7199b3fcc81656f939049bd','2026-12-30T02:37:17.096026Z','{"id":"jcpxr4ghfv","key":"key/skipped","owner":"default","name":"skipped","command":"true","cwd":"/","after":["jcve2dptzv"],"created_at":"2026-12-30T02:37:17.095852Z","dir":""}','{"after":["failed"]}','{"values":{"PATH":"/usr/bin:/bin"}}',NULL);
INSERT INTO "submissions" VALUES(10,'default','key/retried','jz6y9d1p57',X'6FC3B365455A7F478C22155DF76247474FAB6062EEAE2CBBE1E78C92E1252ED8','96f0461b7a114149ee29c6a1','2026-12-30T02:37:17.127666Z','{"id":"jz6y9d1p57","key":"key/retried","owner":"default","name":"retried","command":"echo again; exit 1","cwd":"/","retries":1,"created_at":"2026-12-30T02:37:17.127453Z","dir":""}','{"retries":1,"retry_delay":0.0}','{"values":{"PATH":"/usr/bin:/bin"}}',NULL);
INSERT INTO "submissions" VALUES(11,'default','key/with a result file','jbsxgmsr43',X'CA37C8FCD0907DE40054BEC4F316A7C5995C8E9586EF6B151C85434E6DED9AF9','c860c00244f91996b7b3d225','2026-12-30T02:37:17.188015Z','{"id":"jbsxgmsr43","key":"key/with a result file","owner":"default","name":"with a result file","command":"echo x > $SVA_ARTIFACTS/file","cwd":"/","created_at":"2026-12-30T02:37:17.187704Z","dir":""}','{}','{"values":{"PATH":"/usr/bin:/bin"}}',NULL);
INSERT INTO "submissions" VALUES(12,'default','key/service','jxqaga25d7',X'DB97A0940E086FE64B8DD65BB666475447BEB72FAF597C5F0A6681D4B7B14BB9','6b64b3b7008d00201a90142c','2026-12-30T02:37:17.230744Z','{"id":"jxqaga25d7","key":"key/service","owner":"default","name":"service","command":"sleep 99","cwd":"/","kind":"service","stdin":true,"pty":true,"created_at":"2026-12-30T02:37:17.230512Z","dir":""}','{"service":true,"pty":true}','{"values":{"PATH":"/usr/bin:/bin"}}',NULL);
INSERT INTO "submissions" VALUES(13,'default','key/first run','js8xbd22eq',X'BE685E1C26C50B69D6155BD31C209D51791D6D2A72EFC8C6E70AA26D94DFAB62','2cbc765a7b6e3e757283d90a','2026-12-30T02:37:17.334892Z','{"id":"js8xbd22eq","key":"key/first run","owner":"default","name":"first run","command":"echo $WORD","cwd":"/","created_at":"2026-12-30T02:37:17.334676Z","dir":""}','{}','{"values":{"PATH":"/usr/bin:/bin"},"digests":{"WORD":"f03e63e2275f226253a4e7aa98e90165"},"given":["WORD"],"salt":"c1fc8db35730206c6f852dd0"}','{"WORD":"kept"}');
INSERT INTO "submissions" VALUES(14,'default','key/after any','jy9mcszp68',X'EB37CEBA83FEAF56E43B5A3F902C8EA0811F1517652110AEC8CFD38F4AB800F0','cec4bd894ea407907046dbe8','2026-12-30T02:37:17.365006Z','{"id":"jy9mcszp68","key":"key/after any","owner":"default","name":"after any","command":"true","cwd":"/","after_any":["js8xbd22eq","jcve2dptzv"],"created_at":"2026-12-30T02:37:17.364802Z","dir":""}','{"after_any":["js8xbd22eq","failed"]}','{"values":{"PATH":"/usr/bin:/bin"}}',NULL);
INSERT INTO "submissions" VALUES(15,'default','key/paused','j2mhnwdb4b',X'EB37CEBA83FEAF56E43B5A3F902C8EA0811F1517652110AEC8CFD38F4AB800F0','6edb51fcc0fa30e6b3d776c0','2026-12-30T02:37:17.419541Z','{"id":"j2mhnwdb4b","key":"key/paused","owner":"default","name":"paused","command":"true","cwd":"/","queue":"q","created_at":"2026-12-30T02:37:17.419343Z","dir":""}','{"queue":"q"}','{"values":{"PATH":"/usr/bin:/bin"}}',NULL);
INSERT INTO "submissions" VALUES(16,'default','key/delayed','jx16amvszw',X'EB37CEBA83FEAF56E43B5A3F902C8EA0811F1517652110AEC8CFD38F4AB800F0','c1dae191167b8e592bd16fba','2026-12-30T02:37:17.430820Z','{"id":"jx16amvszw","key":"key/delayed","owner":"default","name":"delayed","command":"true","cwd":"/","created_at":"2026-12-30T02:37:17.430644Z","dir":""}','{"delay":31536000.0}','{"values":{"PATH":"/usr/bin:/bin"}}',NULL);
INSERT INTO "submissions" VALUES(17,'default','key/sealed',NULL,NULL,NULL,'2026-12-30T02:37:17.481219Z',NULL,NULL,NULL,NULL);
INSERT INTO "submissions" VALUES(18,'default','key/ended unseen','jvva5ka837',X'EDFCEE65262E1B843735075A16F82D055DF35526448F802BD76A7CFB11A559B1','f6516b34e9077d8207bc2a62','2026-12-30T02:37:17.485826Z','{"id":"jvva5ka837","key":"key/ended unseen","owner":"default","name":"ended unseen","command":"echo early; sleep 99","cwd":"/","created_at":"2026-12-30T02:37:17.485518Z","dir":""}','{}','{"values":{"PATH":"/usr/bin:/bin"}}',NULL);
INSERT INTO "submissions" VALUES(19,'default','key/cut off','jpwy8g3d39',X'EBB883AA04E74A313B4D6C73B87316B1B64A9AB46394D5818B2C9A9C152D591B','1cf492bbe93f0e507a950e5e','2026-12-30T02:37:17.536674Z','{"id":"jpwy8g3d39","key":"key/cut off","owner":"default","name":"cut off","command":"echo so far; sleep 99","cwd":"/","created_at":"2026-12-30T02:37:17.536198Z","dir":""}','{}','{"values":{"PATH":"/usr/bin:/bin"}}',NULL);
INSERT INTO "submissions" VALUES(20,'default','key/cancelled in the queue','j1k16m3hca',X'EB37CEBA83FEAF56E43B5A3F902C8EA0811F1517652110AEC8CFD38F4AB800F0','a5b1d60ca939ab957715d25e','2026-12-30T02:37:17.621474Z','{"id":"j1k16m3hca","key":"key/cancelled in the queue","owner":"default","name":"cancelled in the queue","command":"true","cwd":"/","created_at":"2026-12-30T02:37:17.621204Z","dir":""}','{}','{"values":{"PATH":"/usr/bin:/bin"}}',NULL);
INSERT INTO "submissions" VALUES(21,'default','key/queued','j23c5k4jvj',X'614D8026CDDEB6C70232A83DEC8606175F32B1D7BD39B859A0CBDA7B32EB9BAA','dabb3e909de3dc8d50dbb357','2026-12-30T02:37:17.656559Z','{"id":"j23c5k4jvj","key":"key/queued","owner":"default","name":"queued","command":"echo $WORD $PWD; umask; exit 5","cwd":"/usr","timeout":600.0,"created_at":"2026-12-30T02:37:17.656218Z","dir":""}','{"umask":23}','{}',NULL);
INSERT INTO "submissions" VALUES(22,'other owner','key/queued argv','jt902sh5r1',X'5CC33D4DF6BE9804F9B32D9F94119DEC7A9FC05E6FEA80A4E56F5829310CB7AD','dcc0d65c6e2354ef11325e70','2026-12-30T02:37:17.693366Z','{"id":"jt902sh5r1","key":"key/queued argv","owner":"other owner","name":"queued argv","command":"printf ''%s|'' ''a b'' ''$c''","cwd":"/","created_at":"2026-12-30T02:37:17.693132Z","dir":""}','{"command":["printf","%s|","a b","$c"]}','{"values":{"PATH":"/usr/bin:/bin"}}',NULL);
INSERT INTO "submissions" VALUES(23,'default','key/dependant','j0yg9k80s6',X'D6645569657D32757F71F8391A6D831B39C725C12D19F9E0D5E564BCFBC2A017','de43d4a76348838b23ca267b','2026-12-30T02:37:17.708118Z','{"id":"j0yg9k80s6","key":"key/dependant","owner":"default","name":"dependant","command":"echo never","cwd":"/","after":["j23c5k4jvj"],"created_at":"2026-12-30T02:37:17.707970Z","dir":""}','{"after":["j23c5k4jvj"]}','{"values":{"PATH":"/usr/bin:/bin"}}',NULL);
CREATE TABLE waiting (
    position INTEGER PRIMARY KEY,
    job_id   TEXT NOT NULL UNIQUE,
    queue    TEXT NOT NULL,
    priority INTEGER NOT NULL,
    due_at   TEXT NOT NULL,           -- '' if it has no delay, or the dispatcher has seen that end
    blockers INTEGER NOT NULL         -- how many other jobs it still waits for
);
INSERT INTO "waiting" VALUES(1,'j2mhnwdb4b','q',3,'',0);
INSERT INTO "waiting" VALUES(2,'jx16amvszw','default',0,'2027-12-30T02:37:17.430667Z',0);
INSERT INTO "waiting" VALUES(3,'j23c5k4jvj','default',0,'',0);
INSERT INTO "waiting" VALUES(4,'jt902sh5r1','default',0,'',0);
INSERT INTO "waiting" VALUES(5,'j0yg9k80s6','default',0,'',1);
CREATE INDEX submissions_of_nothing_new ON submissions (job_id) WHERE asked IS NULL;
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
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('events',39);
COMMIT;
