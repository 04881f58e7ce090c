//! Each rule of repair, on the smallest stream that needs it.

mod calls;
mod content;
mod duplicate_ids;
mod fields;
mod order;

use runbus_protocol::{Action, Limits};

use crate::generate::Case;
use crate::served::*;

/// Repairs `case`, and checks that it took a repair and no refusal.
#[track_caller]
fn assert_repaired(case: Case) -> Served {
    let served = repair(&case);
    assert!(served.has(Action::Repaired) && !served.has(Action::Refused), "{:?}", served.findings);
    assert_eq!(
        read(baseline(&case), &served.events, Limits::default()).as_ref(),
        Ok(&served.thread)
    );
    served
}
