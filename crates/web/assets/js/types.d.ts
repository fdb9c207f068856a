// The server's JSON. The Rust types of the same names say what each field means.

type Children = import("preact").ComponentChildren;

interface Session {
  user: string;
  is_admin: boolean;
  is_operator: boolean;
  allows_changes: boolean;
}

interface Finding {
  level: "INFO" | "WARNING" | "ERROR";
  code: string;
  message: string;
  host?: string;
  remedy?: string;
  log?: string[];
}

interface StatusReport {
  cluster: string;
  findings: Finding[];
  nodes: NodeStatus[];
  queue?: { running: number; pending: number };
  storage?: ShareStatus[];
  reservations?: Reservation[];
  spending?: Spending;
}

interface Spending {
  month: string;
  spent: number;
  budget: number | null;
  left: number | null;
  jobs_waiting: number;
}

interface Statement {
  total: number;
  rows: CostRow[];
}

interface CostRow {
  name: string;
  kind: string;
  user?: string;
  usd: number;
}

interface NodeStatus {
  name: string;
  roles: string[];
  state: string;
  takes_jobs: boolean;
  reason?: string;
  explanation?: string;
  address: string;
  public_address?: string;
  cpus: number;
  cpus_in_use: number;
  memory_mib: number;
  gpus: number;
  gpu_types: Record<string, number>;
  partitions: string[];
  features?: string[];
  cards?: CardStatus[];
  instance?: { id: string; type: string | null; state: string | null };
}

interface CardStatus {
  index: number;
  type: string;
  held: boolean;
  free: boolean;
  unavailable: string | null;
  occupied: boolean;
  task: string | null;
  user: string | null;
  seconds_left: number | null;
  use_percent: number | null;
  memory_used_mib: number | null;
  memory_mib: number | null;
  idle_seconds: number | null;
  idle: boolean;
  strays: { pid: number; user: string; name: string }[];
}

interface ShareStatus {
  path: string;
  kind: string;
  available: boolean;
  size_mib: number | null;
  used_mib: number | null;
}

interface Reservation {
  name: string;
  nodes: string;
  users: string;
  start: number;
  end: number;
}

interface JobRecord {
  id: string;
  number: number;
  name: string;
  user: string;
  state: string;
  has_ended: boolean;
  is_held: boolean;
  explanation: string | null;
  partition: string;
  nodes: string;
  tasks: number;
  priority: number | null;
  cpus: number;
  gpus: number;
  memory: string | null;
  submitted: number | null;
  started: number | null;
  ended: number | null;
  starts_in_seconds: number | null;
  seconds_run: number;
  seconds_allowed: number | null;
  seconds_left: number | null;
  exit_status: number | null;
}

interface JobDescription extends JobRecord {
  account: string | null;
  qos: string | null;
  features: string | null;
  dependency: string | null;
  comment: string | null;
  command: string | null;
  directory: string | null;
  stdout: string | null;
  stderr: string | null;
}

interface JobOutput {
  path: string;
  host: string;
  is_cut: boolean;
  text: string;
}

interface CardHistory {
  node: string;
  index: number;
  times: number[];
  use_percent: number[];
  memory_used_mib: number[];
  memory_mib: number | null;
}

interface UsageRow {
  user?: string;
  day?: string;
  gpu_hours: number;
  cpu_hours: number;
  jobs: number;
}

interface DiskUse {
  path: string;
  user: string;
  used_mib: number;
  quota_mib: number | null;
  grown_mib: number;
}

interface RevisionStatus {
  number: number;
  at: string | null;
  by: string | null;
  changed: string[];
}

interface Timeline {
  id: string;
  command: string;
  began: string;
  outcome: string;
  seconds: number;
  events: { at: number; seconds: number | null; host: string | null; activity: string }[];
}
