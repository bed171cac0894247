"""Runs one task in LangChain or pydantic-ai: framework_agent.py LIBRARY API streamed|whole TASK."""

import sys


def bash(command: str) -> str:
    """Run a shell command."""
    return "Error: no such file"


def langchain(api, stream, task):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model="mock", streaming=stream, use_responses_api=api == "responses")
    return create_agent(model, tools=[bash]).invoke({"messages": [("user", task)]})["messages"][-1].content


def pydantic_ai(api, stream, task):
    from pydantic_ai import Agent

    async def follow(context, events):
        async for _ in events:
            pass

    provider = {"chat": "openai-chat", "responses": "openai-responses", "messages": "anthropic"}[api]
    agent = Agent(f"{provider}:mock", tools=[bash])
    return agent.run_sync(task, event_stream_handler=follow if stream else None).output


if __name__ == "__main__":
    library, api, form, task = sys.argv[1:]
    print(
        "Answer:",
        {"langchain": langchain, "pydantic-ai": pydantic_ai}[library](api, form == "streamed", task),
    )
