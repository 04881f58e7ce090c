// The shapes that the hub's API gives. `/openapi.json` describes them in full.

/**
 * @typedef {"queued" | "running" | "finished" | "interrupted" | "cancelled" | "failed"} Status
 * @typedef {{tenant: string, user: string | null, scopes: string[], operator: boolean, isVisiting: boolean,
 *   expiresAt: string | null, agents: Agent[]}} Identity While the operator looks into another tenant, it is that tenant's.
 * @typedef {{name: string, description: string, steerable: boolean}} Agent
 * @typedef {{seq: number, item: number, code: string, message: string, advice: string, action: string,
 *   sent?: string, made?: number[], added?: number[]}} Finding
 * @typedef {{inputTokens?: number, outputTokens?: number, model?: string}} Usage
 */

/**
 * @typedef {object} Run
 * @property {string} id
 * @property {string} threadId
 * @property {string} runId
 * @property {string | null} agent
 * @property {string | null} user
 * @property {string | null} project
 * @property {string | null} agentThreadId
 * @property {string | null} traceId
 * @property {Status} status
 * @property {{code: string | null, message: string} | null} error
 * @property {boolean} skipped
 * @property {Usage[]} usage
 * @property {number} lastSeq
 * @property {number} findingCount
 * @property {string} createdAt
 * @property {string | null} endedAt
 */

/**
 * @typedef {object} Thread
 * @property {string} threadId
 * @property {string | null} name
 * @property {string | null} agent
 * @property {string | null} user
 * @property {string | null} project
 * @property {Status} status
 * @property {boolean} archived
 * @property {string} updatedAt
 * @property {string} [excerpt]
 * @property {number} [node]
 */

/**
 * @typedef {{id: string, function: {name: string, arguments: string}}} ToolCall
 * @typedef {{id: string, role: string, content?: unknown, toolCalls?: ToolCall[], toolCallId?: string,
 *   activityType?: string, name?: string, subagentRunId?: string, error?: string}} Message
 * @typedef {{id: string, reason: string, message?: string, toolCallId?: string, expiresAt?: string,
 *   responseSchema?: Record<string, unknown>}} Interrupt
 * @typedef {{interruptId: string, status: string, payload?: unknown}} Answer
 * @typedef {{messages: Message[], state: unknown, interrupts: Interrupt[]}} Transcript
 * @typedef {Transcript & {seq: number, messageCount: number}} Snapshot
 * @typedef {{messages?: Message[], state?: unknown, tools?: {name: string}[], context?: unknown,
 *   forwardedProps?: unknown, resume?: Answer[]}} Input
 */

/**
 * @typedef {object} Approval
 * @property {Thread} thread
 * @property {string | null} agent
 * @property {"pending" | "answered" | "dropped"} status
 * @property {string | null} askedBy
 * @property {string} askedAt
 * @property {Interrupt[]} interrupts
 * @property {string[]} expired
 * @property {unknown[]} customInterrupts
 * @property {ToolCall[]} calls
 * @property {{interruptId: string, kind: "approved" | "declined" | "other", payload?: unknown}[]} answers
 * @property {string | null} answeredBy
 * @property {Run["error"]} failure
 */

/**
 * @typedef {"run" | "step" | "subagent" | "message" | "reasoning" | "tool" | "mcp"} SpanKind
 * @typedef {{index: number, parent: number | null, kind: SpanKind, id: string, name: string,
 *   status: Exclude<Status, "queued"> | "unanswered", start: number, end: number | null,
 *   firstSeq: number, lastSeq: number | null}} SpanRecord
 * @typedef {{spans: SpanRecord[], times: [number, number][], duration: number, firstToken: number | null,
 *   partial: boolean}} TraceChanges
 */

/**
 * A thread or a run to watch through the feed.
 * @typedef {{threadId: string, runId?: string, after?: string, quiet?: boolean}} Target
 */

/**
 * The hub has checked the fields of the types that AG-UI defines, but for a `CUSTOM` event's value.
 * @typedef {{type: string} & Record<string, any>} AgUiEvent
 * @typedef {{seq: number, at: string, event: AgUiEvent}} StoredEvent
 */

/**
 * @typedef {object} Figures
 * @property {string} at
 * @property {string} revision
 * @property {number} activeRuns
 * @property {number} pendingApprovals
 * @property {number} maxConcurrentRuns
 * @property {number | null} viewers
 * @property {number | null} maxViewers
 * @property {number | null} maxStoredBytes
 * @property {Totals | null} totals
 */

/**
 * @typedef {{threads: number, runs: number, events: number, storedBytes: number, inputTokens: number,
 *   outputTokens: number}} Totals
 * @typedef {"maxConcurrentRuns" | "maxRunStartsPerMinute" | "maxStoredBytes" | "maxTokensPerDay" | "maxViewers"
 *   | "maxRequestsPerMinute"} LimitName
 * @typedef {Partial<Record<LimitName, number | null>>} Limits
 * @typedef {Limits & {name: string, configured: boolean, suspended: boolean, agents: string[] | null, eachUser: Limits,
 *   jwt: {secret: string | string[] | null, jwksUrl: string | null} | null,
 *   webhook: {secret: string | string[]} | null}} Tenant
 * @typedef {{user: string, blocked: boolean, limits: Limits, effectiveLimits: Limits, threads: number,
 *   storedBytes: number, tokensToday: number}} User
 * @typedef {{id: string, tenant: string, name: string | null, scopes: string[], agents: string[] | null,
 *   serves: string[] | null, createdAt: string, expiresAt: string | null}} Token
 */

/**
 * @typedef {"tenant" | "user" | "agent" | "model" | "day"} UsageKey
 * @typedef {{runs: number, unknownRuns: number, inputTokens: number, outputTokens: number, totalTokens: number,
 *   cachedInputTokens: number, cacheWriteInputTokens: number, reasoningTokens: number}} UsageCounts
 * @typedef {UsageCounts & Partial<Record<UsageKey, string | null>>} UsageRow
 */

export {};
