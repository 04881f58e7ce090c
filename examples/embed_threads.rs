//! A hub with no async runtime: an agent on its own thread, a blocking reader, and a cancel.

use std::time::Duration;

use runbus::{EmitError, Event, Hub, Sqlite, ThreadAgent, block_on};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let counter = ThreadAgent::blocking(|_, out| {
        for count in (1..).take_while(|_| !out.is_cancelled()) {
            // `blocking` waits while the run's queue is full.
            out.text(format!("{count} ")).blocking()?;
            // `now` never waits, which suits what may be skipped.
            if out.custom("example.progress", count).now() == Err(EmitError::Full) {
                eprintln!("skipped a progress report");
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    });
    let hub = Hub::builder(Sqlite::temporary()?).agent("counter", counter).start()?;

    let run = block_on(hub.start_run("counter", "Count until I stop you."))?;
    for event in run.subscription.events().blocking() {
        let event = event?;
        println!("{}", event.to_json());
        if matches!(event, Event::TextMessageContent(text) if text.delta == "3 ") {
            block_on(hub.cancel(&run.thread_id, &run.id.to_string()))?;
        }
    }
    block_on(hub.shutdown());
    Ok(())
}
