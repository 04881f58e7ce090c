//! Asks an AG-UI agent one question and prints its answer.
//!
//! ```sh
//! runbus serve --no-auth &
//! cargo run --example client_one_shot -- http://127.0.0.1:8401/ "Hello"
//! ```

use runbus::client::{HttpAgent, Runner};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut args = std::env::args().skip(1);
    let (url, question) = args.next().zip(args.next()).ok_or("give a URL and a question")?;

    let result = Runner::new(HttpAgent::new(&url)?).send(question).await?;
    println!("{}", result.text());
    Ok(())
}
