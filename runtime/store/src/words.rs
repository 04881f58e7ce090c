//! The search index, as a store holds it.
//!
//! A *term* is a word in the form in which it is looked up. A thread has each of its terms once,
//! with the first node that had it. A commit only notes which nodes have changed, and the hub
//! indexes them later.
#![allow(missing_docs, reason = "each type's comment covers its fields")]

use runbus_protocol::NodeId;

use crate::keys::ThreadKey;

/// A store's own number for a thread. A newer thread has a higher one.
pub type ThreadNumber = i64;

/// A node that the index lacks. The node 0 stands for the thread's labels, such as its name.
/// `version` is different after each change of the node.
#[derive(Debug, Clone, PartialEq)]
pub struct Unindexed {
    pub thread: ThreadKey,
    pub number: ThreadNumber,
    pub node: NodeId,
    pub version: i64,
}

/// Terms to add for a node, unless it has changed since it was `found`. Those of a thread's labels
/// replace the earlier ones. Unless they `are_all`, the node stays unindexed.
#[derive(Debug, Clone, PartialEq)]
pub struct NewTerms {
    pub found: Unindexed,
    pub terms: Vec<String>,
    pub are_all: bool,
}

/// A term to look up. It has only letters and digits. With `is_prefix`, longer terms match too.
#[derive(Debug, Clone, PartialEq)]
pub struct Term {
    pub text: String,
    pub is_prefix: bool,
}

/// A node that has a term.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Posting {
    pub thread: ThreadNumber,
    pub node: NodeId,
}
