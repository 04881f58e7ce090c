//! runbus from the outside: the binary over real sockets, and the library as a host uses it.

mod access;
mod bench;
mod client;
mod cluster;
mod commands;
mod config;
mod console;
mod copilotkit;
mod embedding;
mod history;
mod home_assistant;
mod publish;
mod replay;
mod restarts;
mod runs;
mod stdio;
mod support;
mod tenants;
mod threads;
mod upstream_replies;
mod users;
mod viewers;
mod webhooks;
mod workers;
