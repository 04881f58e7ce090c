//! A hub inside a tokio program, with no HTTP: start a run, and read it as a `Stream`.

use futures::TryStreamExt;
use runbus::{Hub, Sqlite, ThreadAgent};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let greeter = ThreadAgent::new(|input, out| async move {
        out.text("Hello, ").await?;
        out.text(input.last_user_text()).await?;
        Ok(())
    });
    let hub = Hub::builder(Sqlite::temporary()?).agent("greeter", greeter).start()?;

    let mut events = hub.start_run("greeter", "Ada").await?.subscription.events();
    while let Some(event) = events.try_next().await? {
        println!("{}", event.to_json());
    }
    hub.shutdown().await;
    Ok(())
}
