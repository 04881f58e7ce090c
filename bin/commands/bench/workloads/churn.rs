//! The soak's load: lanes of runs, one after another, that between them do all that users do.
//!
//! Runs are published, or said by a program or an upstream. One in three is cancelled, and every
//! other thread is deleted. Each run has a viewer who stays, one who leaves, one whose connection
//! is reset, and one who comes when it is over.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::commands::bench::client::{Publisher, Viewer};
use crate::commands::bench::peer::Dialect;
use crate::commands::bench::script::{CLOSERS, OPENERS, RUN_ID, Script};
use crate::commands::bench::server::Server;
use crate::commands::bench::target::Target;
use crate::commands::bench::upstream::{Answer, Upstream};

/// Lanes of each kind.
const LANES: usize = 4;
/// A run is said in this many pieces, each of this many tokens, with a pause before each.
const PIECES: usize = 10;
const PIECE: usize = 4;
const PAUSE: Duration = Duration::from_millis(25);

/// Stands for the thread in the program's files. Like every thread here, it is 12 letters long.
const ANY_THREAD: &str = "THREAD______";
/// Says the file `begun` and then, if it is not to wait for a cancel, the file `rest`.
const PROGRAM: &str = r#"
read -r input
thread=${input#*\"threadId\":\"}
say() { sed "s/THREAD______/${thread%%\"*}/g" "$1"; }
say begun
if [ "$1" = waiting ]; then sleep 600; else sleep 0.2; say rest; fi
"#;

pub struct Lane {
    number: usize,
    kind: Kind,
    /// How many it has made.
    runs: usize,
}

enum Kind {
    Published,
    Stdio,
    Upstream(Upstream),
}

/// What says one run's events.
enum Voice {
    Publisher(Publisher),
    Program,
    Upstream(Answer),
}

impl Lane {
    pub async fn all() -> std::io::Result<Vec<Self>> {
        let mut kinds = Vec::new();
        for _ in 0..LANES {
            kinds.extend([Kind::Published, Kind::Stdio, Kind::Upstream(Upstream::bind().await?)]);
        }
        Ok((0..).zip(kinds).map(|(number, kind)| Self { number, kind, runs: 0 }).collect())
    }

    /// The agents that `lanes` need.
    pub fn config(lanes: &[Self]) -> std::io::Result<String> {
        let program = |name| {
            format!("agents.{name} = {{ kind = 'stdio', command = ['sh', 'agent', '{name}'] }}\n")
        };
        let mut config = program("finishing") + &program("waiting");
        for lane in lanes {
            if let Kind::Upstream(upstream) = &lane.kind {
                config += &upstream.config(&format!("upstream-{}", lane.number))?;
            }
        }
        Ok(config)
    }

    /// Gives `hub` the program and its files.
    pub fn equip(hub: &Server) -> std::io::Result<()> {
        let script = script(ANY_THREAD.into());
        let said = script.len() - CLOSERS;
        hub.write("agent", PROGRAM.as_bytes())?;
        hub.write("begun", &script.lines(0..said))?;
        hub.write("rest", &script.lines(said..script.len()))
    }

    /// Makes runs until `end`, and at least one. Gives their number, and the events that were checked.
    pub async fn churn(&mut self, hub: &Target, end: Instant) -> anyhow::Result<(usize, usize)> {
        let (before, mut checked) = (self.runs, 0);
        while self.runs == before || Instant::now() < end {
            checked += self.run(hub).await?;
            self.runs += 1;
        }
        Ok((self.runs - before, checked))
    }

    async fn run(&self, hub: &Target) -> anyhow::Result<usize> {
        let turn = self.runs + self.number / 3;
        let (is_cancelled, is_deleted) = (turn.is_multiple_of(3), turn.is_multiple_of(2));
        let script = script(format!("{:02}-{:09}", self.number, self.runs));
        let script = Arc::new(if is_cancelled { script.cancelled() } else { script });
        let (thread, said) = (format!("/v1/threads/{}", script.thread), script.len() - CLOSERS);

        let (mut voice, mut stayer) = self.begin(hub, &script, is_cancelled).await?;
        let (mut leaver, mut vanisher) =
            (Viewer::watch(hub, &script).await?, Viewer::watch(hub, &script).await?);
        for first in (OPENERS..said).step_by(PIECE) {
            tokio::time::sleep(PAUSE).await;
            voice.say(&script, first..first + PIECE).await?;
        }
        tokio::try_join!(
            stayer.read_until(said),
            leaver.read_until(said),
            vanisher.read_until(said)
        )?;
        drop(leaver);
        vanisher.into_connection().reset()?;

        // Each request connects when it is due: a hub closes a connection that asks nothing for 5 s.
        if is_cancelled {
            let cancel = format!("{thread}/runs/{RUN_ID}/cancel");
            hub.connect().await?.ask("POST", cancel, b"{}").await?;
        } else {
            voice.say(&script, said..script.len()).await?;
        }
        let whole = stayer.finish().await? + Viewer::watch(hub, &script).await?.finish().await?;
        if is_deleted {
            hub.connect().await?.ask("DELETE", thread, b"").await?;
        }
        Ok(whole + 2 * said)
    }

    /// Starts a run, and says its openers.
    async fn begin(
        &self,
        hub: &Target,
        script: &Arc<Script>,
        is_cancelled: bool,
    ) -> anyhow::Result<(Voice, Viewer)> {
        let start =
            async |agent: &str| Viewer::start(hub, &format!("/agents/{agent}"), script).await;
        let (mut voice, starter) = match &self.kind {
            Kind::Published => (Voice::Publisher(Publisher::connect(hub).await?), None),
            Kind::Stdio => {
                let agent = if is_cancelled { "waiting" } else { "finishing" };
                (Voice::Program, Some(start(agent).await?))
            }
            Kind::Upstream(upstream) => {
                let starter = start(&format!("upstream-{}", self.number)).await?;
                (Voice::Upstream(upstream.accept().await?), Some(starter))
            }
        };
        voice.say(script, 0..OPENERS).await?;
        match starter {
            Some(starter) => Ok((voice, starter)),
            None => Ok((voice, Viewer::watch(hub, script).await?)),
        }
    }
}

impl Voice {
    async fn say(&mut self, script: &Script, events: std::ops::Range<usize>) -> anyhow::Result<()> {
        match self {
            Self::Publisher(publisher) => publisher.publish(script, events).await,
            Self::Upstream(answer) => Ok(answer.say(script, events).await?),
            // It keeps its own time.
            Self::Program => Ok(()),
        }
    }
}

fn script(thread: String) -> Script {
    Script::of_tokens(Dialect::Runbus, thread, PIECES * PIECE)
}
