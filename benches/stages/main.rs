//! Each stage of an event's way through a hub, timed alone: `cargo bench --bench stages`.
//!
//! Every round checks its result, so `cargo test --bench stages`, which runs each once, is a test.
//!
//! | File | Job |
//! | --- | --- |
//! | `script` | The run that is measured, and what it adds up to |
//! | `protocol` | Parsing, verifying, reducing and protobuf |
//! | `commit` | The group commit of the SQLite store |

mod commit;
mod protocol;
mod script;

use criterion::Criterion;

/// The allocator of the `runbus` command.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    protocol::parse(&mut criterion);
    protocol::verify(&mut criterion);
    protocol::reduce(&mut criterion);
    protocol::protobuf(&mut criterion);
    commit::commit(&mut criterion);
    criterion.final_summary();
}
