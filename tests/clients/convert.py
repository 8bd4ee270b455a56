"""Runs where converters.txt is installed. Reads MCP tools, and prints what each vendor's model would be offered."""

import copy
import json
import sys

from agents.mcp import MCPServerStdio, MCPUtil
from agents.strict_schema import ensure_strict_json_schema
from google.genai._mcp_utils import mcp_to_gemini_tool
from mcp.types import Tool

server = MCPServerStdio({"command": "never-started"})
converted = []
for definition in json.load(sys.stdin):
    tool = Tool.model_validate(definition)
    function = MCPUtil.to_function_tool(tool, server, convert_schemas_to_strict=True)
    [declaration] = mcp_to_gemini_tool(tool).function_declarations
    schemas = {
        "strict": ensure_strict_json_schema(copy.deepcopy(tool.input_schema)),
        "agents": function.params_json_schema,
        "gemini": declaration.parameters.json_schema.model_dump(mode="json", by_alias=True, exclude_none=True),
    }
    converted.append({"is_strict": function.strict_json_schema, "schemas": schemas})
json.dump(converted, sys.stdout)
