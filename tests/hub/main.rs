//! runbus from the outside: the binary over real sockets, and the library as a host uses it.

mod client;
mod commands;
mod runs;
mod support;
