//! What an agent says it can do. This is only advice, and a missing field does not mean "no".

use super::{Map, Tool};

record! {
    /// An agent's declaration, by subject.
    AgentCapabilities() {
        identity with_identity: IdentityCapabilities,
        transport with_transport: TransportCapabilities,
        tools with_tools: ToolsCapabilities,
        output with_output: OutputCapabilities,
        state with_state: StateCapabilities,
        multi_agent with_multi_agent: MultiAgentCapabilities,
        reasoning with_reasoning: ReasoningCapabilities,
        multimodal with_multimodal: MultimodalCapabilities,
        execution with_execution: ExecutionCapabilities,
        human_in_the_loop with_human_in_the_loop: HumanInTheLoopCapabilities,
        custom with_custom: Map,
    }
}

record! {
    /// Who the agent is.
    IdentityCapabilities() {
        name with_name: String,
        r#type with_type: String,
        description with_description: String,
        version with_version: String,
        provider with_provider: String,
        documentation_url with_documentation_url: String,
        metadata with_metadata: Map,
    }
}

record! {
    /// How the agent can be reached.
    TransportCapabilities() {
        streaming with_streaming: bool,
        websocket with_websocket: bool,
        http_binary with_http_binary: bool,
        push_notifications with_push_notifications: bool,
        resumable with_resumable: bool,
    }
}

record! {
    /// The agent's own tools, and whether it takes the application's.
    ToolsCapabilities() {
        supported with_supported: bool,
        parallel_calls with_parallel_calls: bool,
        client_provided with_client_provided: bool,
        items with_items: Vec<Tool>,
    }
}

record! {
    /// What the agent can produce.
    OutputCapabilities() {
        structured_output with_structured_output: bool,
        supported_mime_types with_supported_mime_types: Vec<String>,
    }
}

record! {
    /// How the agent shares and keeps state.
    StateCapabilities() {
        snapshots with_snapshots: bool,
        deltas with_deltas: bool,
        memory with_memory: bool,
        persistent_state with_persistent_state: bool,
    }
}

record! {
    /// How the agent works with others.
    MultiAgentCapabilities() {
        supported with_supported: bool,
        delegation with_delegation: bool,
        handoffs with_handoffs: bool,
        subagents with_subagents: Vec<SubagentInfo>,
    }
}

record! {
    /// A subagent that the agent may call.
    SubagentInfo(name: String) { description with_description: String }
}

record! {
    /// Whether and how the agent shows its reasoning.
    ReasoningCapabilities() {
        supported with_supported: bool,
        streaming with_streaming: bool,
        encrypted with_encrypted: bool,
    }
}

record! {
    /// The media that the agent takes and gives.
    MultimodalCapabilities() {
        input with_input: MultimodalInputCapabilities,
        output with_output: MultimodalOutputCapabilities,
    }
}

record! {
    /// The media that the agent takes.
    MultimodalInputCapabilities() {
        image with_image: bool,
        audio with_audio: bool,
        video with_video: bool,
        pdf with_pdf: bool,
        file with_file: bool,
    }
}

record! {
    /// The media that the agent gives.
    MultimodalOutputCapabilities() { image with_image: bool, audio with_audio: bool }
}

record! {
    /// How the agent runs. The time is in milliseconds.
    ExecutionCapabilities() {
        code_execution with_code_execution: bool,
        sandboxed with_sandboxed: bool,
        max_iterations with_max_iterations: u64,
        max_execution_time with_max_execution_time: u64,
    }
}

record! {
    /// How people take part in a run.
    HumanInTheLoopCapabilities() {
        supported with_supported: bool,
        approvals with_approvals: bool,
        interventions with_interventions: bool,
        feedback with_feedback: bool,
        interrupts with_interrupts: bool,
        approve_with_edits with_approve_with_edits: bool,
    }
}
