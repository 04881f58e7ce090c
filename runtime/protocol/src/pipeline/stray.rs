//! Reporting a program's output that looks like an event or a hook, but was not accepted as one.

use super::Pipeline;
use crate::event::{Action, Code, Violation};
use crate::wire::printed::{Flaw, Stray};

impl Pipeline {
    /// Records a finding. In strict mode, an item that cannot be read ends the run.
    pub fn note_stray(&mut self, Stray { line, flaw }: Stray) {
        if self.is_ended {
            return;
        }
        let (code, problem) = match flaw {
            Flaw::NotJson => (Code::InvalidJson, "begins as an event or a hook, but is not JSON"),
            Flaw::UnknownHook => (Code::InvalidHook, "has a hook that is not known"),
            Flaw::InLogText => (Code::NotAnEvent, "has an event or a hook within log text"),
        };
        let violation = Violation::new(code, format!("line {line} of the output {problem}"));
        let before = self.before();
        if flaw == Flaw::InLogText {
            self.add_finding(Action::Flagged, false, code, format!("{violation}; only logged it"));
        } else if self.is_repairing() {
            self.report_repair(&violation, "only logged it");
        } else {
            self.refuse(&violation);
        }
        self.complete_findings(before, None);
    }
}
