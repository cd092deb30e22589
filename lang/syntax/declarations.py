"""Reads declarations, modules and module types out of the parse tree."""

from parsimonious.nodes import Node

from dpc.lang.syntax import tree
from dpc.lang.syntax.expressions import ExpressionReader, parts, take
from dpc.lang.syntax.tree import Name, joined


class DeclarationReader(ExpressionReader):
    def structure(self, node: Node) -> tree.Structure:
        nodes = parts(node)
        take(nodes, "attribute")
        return tree.Structure(self.span(node), tuple([self.declaration(item) for item in nodes]))

    def declaration(self, node: Node) -> tree.Declaration:
        span, nodes = self.span(node), parts(node)
        match node.expr_name:
            case "definition" | "infix_definition":
                is_entry = nodes.pop(0).text.startswith("entry")
                name = self.binder(nodes.pop(node.expr_name == "infix_definition"))
                return tree.Definition(name, self.function(span, nodes), is_entry)
            case "type_binding":
                return self.type_binding(self.name(nodes[0]), nodes[1:])
            case "signature_binding":
                return tree.SignatureBinding(self.name(nodes[0]), self.signature(nodes[1]))
            case "module_binding":
                return tree.ModuleBinding(self.name(nodes[0]), self.functor(nodes[1:]))
            case "open":
                return tree.Open(self.module(nodes[0]))
            case "import":
                return tree.Local(tree.Open(self.module(node)))
            case _:
                return tree.Local(self.declaration(nodes[-1]))

    def type_binding(self, name: Name, nodes: list[Node]) -> tree.TypeBinding:
        params = self.type_params(nodes)
        return tree.TypeBinding(name, params, self.type(nodes[0]) if nodes else None)

    def module_spec(self, node: Node) -> tree.ModuleSpec:
        name, signature = parts(node)
        return tree.ModuleSpec(self.name(name), self.signature(signature))

    def functor(self, nodes: list[Node]) -> tree.ModuleExp:
        """Any parameters, perhaps a module type for the result, and a body."""
        params = take(nodes, "module_param")
        module = self.module(nodes[-1])
        if nodes[:-1]:
            signature = self.signature(nodes[0])
            module = tree.ModuleAscribe(signature.span, module, signature)
        for param in reversed(params):
            module = tree.Functor(self.span(param), self.module_spec(param), module)
        return module

    def module(self, node: Node) -> tree.ModuleExp:
        span, nodes = self.span(node), parts(node)
        match node.expr_name:
            case "path":
                return tree.Reference(span, self.path(node))
            case "structure":
                return self.structure(node)
            case "import":
                return tree.Import(span, self.string(nodes[0]))
            case "module_lambda":
                return self.functor(nodes)
            case _:
                signatures = take(nodes, "signature")
                module, *args = [self.module(item) for item in nodes]
                for arg in args:
                    module = tree.ModuleApply(joined(module.span, arg.span), module, arg)
                for signature in signatures:
                    module = tree.ModuleAscribe(span, module, self.signature(signature))
                return module

    def signature(self, node: Node) -> tree.SignatureExp:
        span, nodes = self.span(node), parts(node)
        match node.expr_name:
            case "path":
                return tree.Reference(span, self.path(node))
            case "specs":
                take(nodes, "attribute")
                return tree.Specs(span, tuple([self.spec(spec) for spec in nodes]))
            case "refined":
                signature = self.signature(nodes[0])
                for refinement in nodes[1:]:
                    first, *rest = parts(refinement)
                    path = self.path(first)
                    binding = self.type_binding(path[-1], rest)
                    signature = tree.Refinement(self.span(refinement), signature, path, binding)
                return signature
            case _ if len(nodes) == 1:
                return self.signature(nodes[0])
            case _:
                if nodes[0].expr_name == "module_param":
                    param = self.module_spec(nodes[0])
                else:
                    param = tree.ModuleSpec(Name(span, "_"), self.signature(nodes[0]))
                return tree.FunctorSignature(span, param, self.signature(nodes[1]))

    def spec(
        self, node: Node
    ) -> tree.TypeBinding | tree.ValueSpec | tree.ModuleSpec | tree.SignatureExp:
        nodes = parts(node)
        match node.expr_name:
            case "type_binding":
                return self.type_binding(self.name(nodes[0]), nodes[1:])
            case "value_spec":
                params = self.type_params(nodes)
                return tree.ValueSpec(self.binder(nodes[0]), params, self.type(nodes[1]))
            case "module_spec":
                return self.module_spec(node)
            case _:
                return self.signature(nodes[0])
