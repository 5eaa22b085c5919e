"""The node agent: it starts, signals and ends processes, and is the only part that needs root.

agent        talks to the bus; may be restarted at any time
launcher     a small process that forks supervisors
supervisor   runs one attempt at a time, and outlives the agent
"""
