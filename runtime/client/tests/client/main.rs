//! The client against scripted agents, in process and over loopback.

mod http;
mod reconnect;
mod runner;
mod script;
mod tools;
