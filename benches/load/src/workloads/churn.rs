//! The soak's load: clients that each make one run after another, and between them do all that
//! users do.
//!
//! A run is published, or comes from a program or an upstream. One run in three is cancelled, and
//! every other thread is deleted. Each run has a viewer who stays, one who leaves, one whose
//! connection is reset, and one who comes when it is over.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::client::{Publisher, Viewer};
use crate::dialect::Dialect;
use crate::script::{CLOSERS, OPENERS, RUN_ID, Script};
use crate::server::Server;
use crate::target::Target;
use crate::upstream::{Answer, Upstream};

const CLIENTS_OF_EACH_KIND: usize = 4;
/// A run is sent in this many pieces, each of this many tokens, with a pause before each.
const PIECES: usize = 10;
const PIECE: usize = 4;
const PAUSE: Duration = Duration::from_millis(25);

/// Stands for the thread in the program's files. Like every thread here, it is 12 letters long.
const ANY_THREAD: &str = "THREAD______";
/// Prints the file `begun` and then, if it is not to wait for a cancel, the file `rest`.
const PROGRAM: &str = r#"
read -r input
thread=${input#*\"threadId\":\"}
say() { sed "s/THREAD______/${thread%%\"*}/g" "$1"; }
say begun
if [ "$1" = waiting ]; then sleep 600; else sleep 0.2; say rest; fi
"#;

pub struct Client {
    number: usize,
    kind: Kind,
    /// How many runs it has made.
    runs: usize,
}

enum Kind {
    Published,
    Stdio,
    Upstream(Upstream),
}

/// Where one run's events come from.
enum Producer {
    Publisher(Publisher),
    Program,
    Upstream(Answer),
}

impl Client {
    pub async fn all() -> std::io::Result<Vec<Self>> {
        let mut kinds = Vec::new();
        for _ in 0..CLIENTS_OF_EACH_KIND {
            kinds.extend([Kind::Published, Kind::Stdio, Kind::Upstream(Upstream::bind().await?)]);
        }
        Ok((0..).zip(kinds).map(|(number, kind)| Self { number, kind, runs: 0 }).collect())
    }

    /// The agents that `clients` need.
    pub fn config(clients: &[Self]) -> std::io::Result<String> {
        let program = |name| {
            format!("agents.{name} = {{ kind = 'stdio', command = ['sh', 'agent', '{name}'] }}\n")
        };
        let mut config = program("finishing") + &program("waiting");
        for client in clients {
            if let Kind::Upstream(upstream) = &client.kind {
                config += &upstream.config(&format!("upstream-{}", client.number))?;
            }
        }
        Ok(config)
    }

    /// Gives `hub` the program and its files.
    pub fn install_program(hub: &Server) -> std::io::Result<()> {
        let script = script(ANY_THREAD.into());
        let before_closers = script.len() - CLOSERS;
        hub.write("agent", PROGRAM.as_bytes())?;
        hub.write("begun", &script.lines(0..before_closers))?;
        hub.write("rest", &script.lines(before_closers..script.len()))
    }

    /// Makes runs until `end`, and at least one. Gives their number, and the events that were
    /// checked.
    pub async fn churn(&mut self, hub: &Target, end: Instant) -> anyhow::Result<(usize, usize)> {
        let before = self.runs;
        let mut checked = 0;
        while self.runs == before || Instant::now() < end {
            checked += self.run(hub).await?;
            self.runs += 1;
        }
        Ok((self.runs - before, checked))
    }

    async fn run(&self, hub: &Target) -> anyhow::Result<usize> {
        let variant = self.runs + self.number / 3;
        let is_cancelled = variant.is_multiple_of(3);
        let is_deleted = variant.is_multiple_of(2);
        let script = script(format!("{:02}-{:09}", self.number, self.runs));
        let script = Arc::new(if is_cancelled { script.cancelled() } else { script });
        let thread = format!("/v1/threads/{}", script.thread);
        let before_closers = script.len() - CLOSERS;

        let (mut producer, mut staying) = self.begin(hub, &script, is_cancelled).await?;
        let mut leaving = Viewer::watch(hub, &script).await?;
        let mut resetting = Viewer::watch(hub, &script).await?;
        for first in (OPENERS..before_closers).step_by(PIECE) {
            tokio::time::sleep(PAUSE).await;
            producer.send(&script, first..first + PIECE).await?;
        }
        tokio::try_join!(
            staying.read_until(before_closers),
            leaving.read_until(before_closers),
            resetting.read_until(before_closers)
        )?;
        drop(leaving);
        resetting.into_connection().reset()?;

        // Each request connects when it is due: a hub closes a connection that asks nothing for 5
        // s.
        if is_cancelled {
            let cancel = format!("{thread}/runs/{RUN_ID}/cancel");
            hub.connect().await?.request("POST", cancel, b"{}").await?;
        } else {
            producer.send(&script, before_closers..script.len()).await?;
        }
        let whole = staying.finish().await? + Viewer::watch(hub, &script).await?.finish().await?;
        if is_deleted {
            hub.connect().await?.request("DELETE", thread, b"").await?;
        }
        Ok(whole + 2 * before_closers)
    }

    /// Starts a run, and sends its openers.
    async fn begin(
        &self,
        hub: &Target,
        script: &Arc<Script>,
        is_cancelled: bool,
    ) -> anyhow::Result<(Producer, Viewer)> {
        let start =
            async |agent: &str| Viewer::start(hub, &format!("/agents/{agent}"), script).await;
        let (mut producer, starter) = match &self.kind {
            Kind::Published => (Producer::Publisher(Publisher::connect(hub).await?), None),
            Kind::Stdio => {
                let agent = if is_cancelled { "waiting" } else { "finishing" };
                (Producer::Program, Some(start(agent).await?))
            }
            Kind::Upstream(upstream) => {
                let starter = start(&format!("upstream-{}", self.number)).await?;
                (Producer::Upstream(upstream.accept().await?), Some(starter))
            }
        };
        producer.send(script, 0..OPENERS).await?;
        match starter {
            Some(starter) => Ok((producer, starter)),
            None => Ok((producer, Viewer::watch(hub, script).await?)),
        }
    }
}

impl Producer {
    async fn send(
        &mut self,
        script: &Script,
        events: std::ops::Range<usize>,
    ) -> anyhow::Result<()> {
        match self {
            Self::Publisher(publisher) => publisher.publish(script, events).await,
            Self::Upstream(answer) => Ok(answer.send(script, events).await?),
            // The program prints its events by itself.
            Self::Program => Ok(()),
        }
    }
}

fn script(thread: String) -> Script {
    Script::of_tokens(Dialect::Runbus, thread, PIECES * PIECE)
}
